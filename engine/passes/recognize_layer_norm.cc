// d = x - ReduceMean(x)
// d / Sqrt(ReduceMean(d^2) + epsilon) [* gamma] [+ beta]  -> LayerNormalization
//
// Both means are over the last axis, and nothing else reads the steps between.
#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "engine/graph/match.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

struct Normalization {
  std::string x;
  float epsilon;
  std::vector<const Node*> nodes;
};

bool IsMeanOfLastAxis(const GraphIndex& index, const Node* node) {
  return node && node->Is("ReduceMean") && MatchReducedAxis(index, *node) == -1;
}

std::optional<Normalization> MatchNormalization(const GraphIndex& index,
                                                const Node& div) {
  const Node* root = PrivateProducer(index, div.inputs[1], "Sqrt");
  const Node* add =
      root ? PrivateProducer(index, root->inputs[0], "Add") : nullptr;
  const auto epsilon = add ? MatchScalarOperation(index, *add) : std::nullopt;
  if (!epsilon) return std::nullopt;
  const Node* variance = PrivateProducer(index, epsilon->operand, "ReduceMean");
  if (!IsMeanOfLastAxis(index, variance)) return std::nullopt;
  const Product square = MatchProduct(index, variance->inputs[0]);
  if (square.coefficient != 1 || square.factors.size() != 2 ||
      square.factors[0] != square.factors[1]) {
    return std::nullopt;
  }
  // Some exporters subtract the mean twice, once for each use.
  const Node* sub = index.Producer(div.inputs[0]);
  const Node* twin = index.Producer(square.factors[0]);
  if (!sub || !twin || !sub->Is("Sub") || !twin->Is("Sub") ||
      sub->inputs != twin->inputs) {
    return std::nullopt;
  }
  const Node* mean = index.Producer(sub->inputs[1]);
  if (!IsMeanOfLastAxis(index, mean) || mean->inputs[0] != sub->inputs[0]) {
    return std::nullopt;
  }
  Normalization found{sub->inputs[0], epsilon->scalar, square.nodes};
  found.nodes.insert(found.nodes.end(),
                     {mean, sub, twin, variance, add, root, &div});
  for (const Node* shared : {mean, sub, twin}) {
    const auto is_inside = [&](const Node* reader) {
      return std::ranges::find(found.nodes, reader) != found.nodes.end();
    };
    if (index.IsOutput(shared->outputs[0]) ||
        !std::ranges::all_of(index.Consumers(shared->outputs[0]), is_inside)) {
      return std::nullopt;
    }
  }
  return found;
}

}  // namespace

void RecognizeLayerNorm(Editor& editor) {
  editor.ForEach([&](const Node& node) {
    auto found =
        node.Is("Div") ? MatchNormalization(editor, node) : std::nullopt;
    if (!found) return;
    const Shape shape = editor.TypeOf(found->x).shape.value_or(Shape());
    int64_t width = shape.empty() ? -1 : shape.back();

    // Takes in the next node if it applies a vector along the last axis.
    const auto take = [&](std::string_view op) -> std::string {
      const std::string& value = found->nodes.back()->outputs[0];
      const Node* next = editor.SoleConsumer(value);
      if (!next || !next->Is(op)) return "";
      const std::string& name = OtherInput(*next, value);
      const Tensor* vector = editor.Constant(name, DType::kFloat32);
      if (!vector || vector->rank() != 1 ||
          (width < 0 ? vector->size() < 2 : vector->size() != width)) {
        return "";
      }
      width = vector->size();
      found->nodes.push_back(next);
      return name;
    };
    std::vector<std::string> inputs = {found->x, take("Mul"), take("Add")};
    if (width < 0) return;
    if (inputs[1].empty()) {
      inputs[1] =
          editor.AddConstant("ones", Tensor::Vector(std::vector(width, 1.0F)));
    }
    if (inputs[2].empty()) inputs.pop_back();
    const Node& last = *found->nodes.back();
    found->nodes.pop_back();
    editor.Fuse(
        found->nodes, last,
        {"LayerNormalization", inputs, {}, {{"epsilon", found->epsilon}}});
  });
}

}  // namespace quantd
