// 0.5 * x * (1 + Erf(x / sqrt(2)))                            ->  Gelu(x)
// 0.5 * x * (1 + Tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))   ->  Gelu(x),
// "tanh"
//
// Products may be bracketed in any way. ExpandGelu writes these forms back.
#include <cmath>
#include <numbers>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/match.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

constexpr float kCubicWeight = 0.044715F;
constexpr float kTanhScale =
    std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;

using Nodes = std::vector<const Node*>;

// The factors of `value` if it is `count` of them times `coefficient`.
std::optional<std::vector<std::string>> Factors(const GraphIndex& index,
                                                const std::string& value,
                                                double coefficient,
                                                size_t count, Nodes& nodes) {
  const Product product = MatchProduct(index, value);
  if (product.factors.size() != count ||
      !IsNear(product.coefficient, coefficient)) {
    return std::nullopt;
  }
  nodes.insert(nodes.end(), product.nodes.begin(), product.nodes.end());
  return product.factors;
}

bool IsTanhArgument(const GraphIndex& index, const std::string& value,
                    const std::string& x, Nodes& nodes) {
  const auto sum = Factors(index, value, kTanhScale, 1, nodes);
  const Node* add = sum ? PrivateProducer(index, sum->front(), "Add") : nullptr;
  if (!add || (add->inputs[0] != x && add->inputs[1] != x)) return false;
  nodes.push_back(add);
  return Factors(index, OtherInput(*add, x), kCubicWeight, 3, nodes) ==
         std::vector(3, x);
}

// The `approximate` attribute, if `value` is the bracket (1 + ...) for `x`.
std::optional<std::string> MatchBracket(const GraphIndex& index,
                                        const std::string& value,
                                        const std::string& x, Nodes& nodes) {
  const Node* add = PrivateProducer(index, value, "Add");
  const auto plus = add ? MatchScalarOperation(index, *add) : std::nullopt;
  if (!plus || plus->scalar != 1 || !index.SoleConsumer(plus->operand)) {
    return std::nullopt;
  }
  const Node& curve = *index.Producer(plus->operand);
  nodes.insert(nodes.end(), {add, &curve});
  if (curve.Is("Erf") &&
      Factors(index, curve.inputs[0], 1 / std::numbers::sqrt2, 1, nodes) ==
          std::vector{x}) {
    return "none";
  }
  if (curve.Is("Tanh") && IsTanhArgument(index, curve.inputs[0], x, nodes)) {
    return "tanh";
  }
  return std::nullopt;
}

}  // namespace

void RecognizeGelu(Editor& editor) {
  editor.ForEach([&](const Node& node) {
    const Product product = MatchProduct(editor, node);
    if (product.factors.size() != 2 || !IsNear(product.coefficient, 0.5)) {
      return;
    }
    for (const size_t side : {0, 1}) {
      const std::string& x = product.factors[1 - side];
      Nodes nodes = product.nodes;
      if (const auto form =
              MatchBracket(editor, product.factors[side], x, nodes)) {
        return editor.Fuse(nodes, node,
                           {"Gelu", {x}, {}, {{"approximate", *form}}});
      }
    }
  });
}

void ExpandGelu(Editor& editor) {
  if (editor.model().opset() >= kGeluOpset) return;
  editor.ForEach([&](const Node& node) {
    if (!node.Is("Gelu")) return;
    const auto scalar = [&](float value) {
      return editor.AddConstant("gelu_constant", Tensor::Scalar(value));
    };
    const auto compute = [&](const char* op, std::vector<std::string> inputs) {
      return editor.ComputeBefore(node, absl::StrCat(node.outputs[0], "_", op),
                                  {op, std::move(inputs)});
    };
    // In the order that PyTorch exports, which runtimes know how to fuse.
    const std::string x = node.inputs[0];
    std::string curve;
    if (node.Get<std::string>("approximate", "") == "tanh") {
      const std::string cube = compute("Pow", {x, scalar(3)});
      const std::string term = compute("Mul", {cube, scalar(kCubicWeight)});
      const std::string sum = compute("Add", {x, term});
      curve = compute("Tanh", {compute("Mul", {sum, scalar(kTanhScale)})});
    } else {
      curve = compute(
          "Erf", {compute("Div", {x, scalar(std::numbers::sqrt2_v<float>)})});
    }
    const std::string doubled =
        compute("Mul", {x, compute("Add", {curve, scalar(1)})});
    editor.Fuse({}, node, {"Mul", {doubled, scalar(0.5F)}});
  });
}

}  // namespace quantd
