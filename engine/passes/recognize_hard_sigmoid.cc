// Clip(a * x + b, 0, h) / h  ->  HardSigmoid(x), alpha = a / h, beta = b / h
// x * HardSigmoid(x), alpha = 1/6, beta = 1/2  ->  HardSwish(x)
//
// The division may be absent when h is 1, and in HardSwish it may come after
// the multiplication by x. Any other bounds are not a hard sigmoid.
#include <optional>
#include <string>
#include <vector>

#include "engine/graph/match.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

// height * HardSigmoid(x)
struct Gate {
  std::string x;
  double alpha = 1;
  double beta = 0;
  double height = 1;
  std::vector<const Node*> nodes;  // Those before the Clip.
};

std::optional<Gate> MatchGate(const GraphIndex& index, const Node& node) {
  if (node.Is("HardSigmoid")) {
    return Gate{node.inputs[0], node.Get("alpha", 0.2F),
                node.Get("beta", 0.5F)};
  }
  const auto bounds = node.Is("Clip") ? MatchClamp(index, node) : std::nullopt;
  const Node* add =
      bounds ? PrivateProducer(index, node.inputs[0], "Add") : nullptr;
  const auto shift = add ? MatchScalarOperation(index, *add) : std::nullopt;
  if (!shift || bounds->low != 0) return std::nullopt;

  Gate gate{shift->operand,
            1.0 / bounds->high,
            shift->scalar / bounds->high,
            bounds->high,
            {add}};
  if (const Product scaled = MatchProduct(index, gate.x);
      scaled.factors.size() == 1) {
    gate.x = scaled.factors[0];
    gate.alpha *= scaled.coefficient;
    gate.nodes.insert(gate.nodes.end(), scaled.nodes.begin(),
                      scaled.nodes.end());
  }
  return gate;
}

// The gate among a product's factors, if the coefficient cancels its height.
// Its nodes then include the product's.
std::optional<Gate> MatchGateFactor(const GraphIndex& index,
                                    const Product& product, size_t factor) {
  const std::string& value = product.factors[factor];
  if (!index.SoleConsumer(value)) return std::nullopt;
  std::optional<Gate> gate = MatchGate(index, *index.Producer(value));
  if (!gate || !IsNear(gate->height * product.coefficient, 1)) {
    return std::nullopt;
  }
  gate->nodes.push_back(index.Producer(value));
  gate->nodes.insert(gate->nodes.end(), product.nodes.begin(),
                     product.nodes.end());
  return gate;
}

}  // namespace

void RecognizeHardSigmoid(Editor& editor) {
  editor.ForEach([&](const Node& node) {
    std::optional<Gate> gate;
    if (node.Is("Clip")) {
      gate = MatchGate(editor, node);
      if (gate && gate->height != 1) return;
    } else if (const Product product = MatchProduct(editor, node);
               product.factors.size() == 1) {
      gate = MatchGateFactor(editor, product, 0);
    }
    if (!gate) return;
    editor.Fuse(gate->nodes, node,
                {"HardSigmoid",
                 {gate->x},
                 {},
                 {{"alpha", static_cast<float>(gate->alpha)},
                  {"beta", static_cast<float>(gate->beta)}}});
  });
}

void RecognizeHardSwish(Editor& editor) {
  editor.ForEach([&](const Node& node) {
    const Product product = MatchProduct(editor, node);
    if (product.factors.size() != 2) return;
    for (const size_t side : {0, 1}) {
      const std::optional<Gate> gate = MatchGateFactor(editor, product, side);
      if (gate && gate->x == product.factors[1 - side] &&
          IsNear(gate->alpha, 1.0 / 6) && IsNear(gate->beta, 0.5)) {
        return editor.Fuse(gate->nodes, node, {"HardSwish", {gate->x}});
      }
    }
  });
}

}  // namespace quantd
