#include "engine/graph/match.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace quantd {
namespace {

// No pattern is deeper, and the bound keeps matching linear on long chains.
constexpr int kMaxProductDepth = 4;

// A constant of one element that does not add axes to `other` by broadcasting.
std::optional<float> ScalarBeside(const GraphIndex& index,
                                  std::string_view value,
                                  std::string_view other) {
  const Tensor* constant = index.Constant(value, DType::kFloat32);
  if (!constant || constant->size() != 1 ||
      constant->rank() > index.RankOf(other).value_or(0)) {
    return std::nullopt;
  }
  return constant->values<float>()[0];
}

void AddFactor(const GraphIndex& index, const std::string& value, int depth,
               Product& product);

// Returns false, having changed nothing, if the node is no multiplication.
bool AddFactorsOf(const GraphIndex& index, const Node& node, int depth,
                  Product& product) {
  const auto operation = MatchScalarOperation(index, node);
  if (operation && (node.Is("Mul") || node.Is("Div"))) {
    product.coefficient *=
        node.Is("Mul") ? operation->scalar : 1.0 / operation->scalar;
    AddFactor(index, operation->operand, depth, product);
  } else if (operation && node.Is("Pow") &&
             (operation->scalar == 2 || operation->scalar == 3)) {
    product.factors.insert(product.factors.end(),
                           static_cast<size_t>(operation->scalar),
                           operation->operand);
  } else if (node.Is("Mul") && node.inputs[0] == node.inputs[1]) {
    product.factors.insert(product.factors.end(), 2, node.inputs[0]);
  } else if (node.Is("Mul")) {
    AddFactor(index, node.inputs[0], depth, product);
    AddFactor(index, node.inputs[1], depth, product);
  } else {
    return false;
  }
  return true;
}

void AddFactor(const GraphIndex& index, const std::string& value, int depth,
               Product& product) {
  const Node* producer = index.Producer(value);
  if (depth < kMaxProductDepth && index.SoleConsumer(value) &&
      AddFactorsOf(index, *producer, depth + 1, product)) {
    product.nodes.push_back(producer);
  } else {
    product.factors.push_back(value);
  }
}

}  // namespace

bool IsNear(double value, double expected) {
  return std::abs(value - expected) <= 5e-4 * std::abs(expected);
}

const Node* PrivateProducer(const GraphIndex& index, std::string_view value,
                            std::string_view op) {
  const Node* producer = index.Producer(value);
  return index.SoleConsumer(value) && producer->Is(op) ? producer : nullptr;
}

bool ReadsDequantized(const GraphIndex& index, const Node& node) {
  return std::ranges::any_of(node.inputs, [&](const std::string& input) {
    const Node* producer = index.Producer(input);
    if (producer && (producer->Is("Transpose") || producer->Is("Reshape"))) {
      producer = index.Producer(producer->inputs[0]);
    }
    return producer && producer->op == "DequantizeLinear";
  });
}

const std::string& OtherInput(const Node& node, std::string_view input) {
  return node.Input(node.Input(0) == input ? 1 : 0);
}

std::optional<ScalarOperation> MatchScalarOperation(const GraphIndex& index,
                                                    const Node& node) {
  if (node.inputs.size() != 2) return std::nullopt;
  const int sides =
      node.Is("Add") || node.Is("Mul") || node.Is("Max") || node.Is("Min") ? 2
                                                                           : 1;
  for (int side = 0; side < sides; ++side) {
    const std::string& operand = node.inputs[side];
    if (const auto scalar =
            ScalarBeside(index, node.inputs[1 - side], operand)) {
      return ScalarOperation{operand, *scalar};
    }
  }
  return std::nullopt;
}

Product MatchProduct(const GraphIndex& index, const Node& root) {
  Product product;
  AddFactorsOf(index, root, 0, product);
  return product;
}

Product MatchProduct(const GraphIndex& index, const std::string& value) {
  Product product;
  AddFactor(index, value, 0, product);
  return product;
}

std::optional<Bounds> MatchClamp(const GraphIndex& index, const Node& node) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (node.Is("Relu")) return Bounds{0, kInfinity};
  if (!node.Is("Clip")) return std::nullopt;
  const auto bound = [&](size_t input, float absent) -> std::optional<float> {
    if (node.Input(input).empty()) return absent;
    const Tensor* constant = index.Constant(node.Input(input), DType::kFloat32);
    if (!constant || constant->size() != 1) return std::nullopt;
    return constant->values<float>()[0];
  };
  const auto low = bound(1, -kInfinity);
  const auto high = bound(2, kInfinity);
  if (low && high && *low < *high) return Bounds{*low, *high};
  return std::nullopt;
}

std::optional<Activation> MatchActivation(const GraphIndex& index,
                                          const Node& node) {
  using enum Activation::Kind;
  if (const auto bounds = MatchClamp(index, node)) {
    return Activation{kClamp, bounds->low, bounds->high};
  }
  if (node.Is("LeakyRelu")) {
    return Activation{kLeakyRelu, node.Get("alpha", 0.01F)};
  }
  if (node.Is("Sigmoid")) return Activation{kSigmoid};
  if (node.Is("Tanh")) return Activation{kTanh};
  if (node.Is("HardSigmoid")) {
    return Activation{kHardSigmoid, node.Get("alpha", 0.2F),
                      node.Get("beta", 0.5F)};
  }
  if (node.Is("HardSwish")) return Activation{kHardSwish, 1.0F / 6, 0.5F};
  if (node.Is("Gelu")) {
    const bool tanh = node.Get<std::string>("approximate", "") == "tanh";
    return Activation{tanh ? kGeluTanh : kGeluErf};
  }
  return std::nullopt;
}

std::optional<int64_t> MatchReducedAxis(const GraphIndex& index,
                                        const Node& node) {
  // The axes moved from an attribute to an input in opsets 13 and 18.
  auto axes = node.Get<Shape>("axes", {});
  if (const Tensor* input = index.Constant(node.Input(1), DType::kInt64)) {
    axes = input->ToVector<int64_t>();
  }
  if (axes.size() != 1 || node.Get<int64_t>("keepdims", 1) != 1) {
    return std::nullopt;
  }
  return axes[0] < 0 ? axes[0]
                     : axes[0] - index.RankOf(node.inputs[0]).value_or(0);
}

}  // namespace quantd
