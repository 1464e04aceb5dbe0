// Replaces each node whose inputs are all constant by its results.
//
// That includes a QuantizeLinear of weights, as training leaves it. Left alone:
// random operators, DequantizeLinear, nodes that give a graph's output, and
// results much larger than what they are made from.
#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/graph/tensor_cast.h"
#include "engine/passes/passes.h"
#include "engine/runtime/ort_kernel.h"

namespace quantd {
namespace {

constexpr auto kNeverFolded = std::to_array<std::string_view>(
    {"Bernoulli", "DequantizeLinear", "Dropout", "DynamicQuantizeLinear",
     "Multinomial", "Optional", "RandomNormal", "RandomNormalLike",
     "RandomUniform", "RandomUniformLike"});

// Results may have this many elements more than the inputs.
constexpr double kMaxGrowth = 1 << 16;

double ElementsIn(std::span<const Value> values) {
  double count = 0;
  for (const Value& value : values) count += value.tensor.size();
  return count;
}

double ProductOf(const Tensor& sizes) {
  double product = 1;
  for (const int64_t size : sizes.values<int64_t>()) product *= size;
  return product;
}

// For the operators that make much from little, a bound on the result's size,
// so that a huge one is never allocated.
double PredictedElements(const Node& node, std::span<const Value> inputs) {
  if (node.Is("ConstantOfShape")) return ProductOf(inputs[0].tensor);
  if (node.Is("Expand")) return ProductOf(inputs[1].tensor);
  if (node.Is("Tile")) {
    return inputs[0].tensor.size() * ProductOf(inputs[1].tensor);
  }
  if (!node.Is("Range")) return 0;
  std::array<double, 3> start_limit_delta{};
  for (size_t i = 0; i < start_limit_delta.size(); ++i) {
    const std::optional<Tensor> number =
        Cast(inputs[i].tensor, DType::kFloat64);
    if (!number || number->size() != 1) return 0;
    start_limit_delta[i] = number->values<double>()[0];
  }
  const auto [start, limit, delta] = start_limit_delta;
  return (limit - start) / delta;
}

std::optional<std::vector<Value>> Evaluate(const GraphIndex& index,
                                           const Node& node,
                                           SessionCache& sessions) {
  if (const Tensor* value = node.Find<Tensor>("value");
      value && node.Is("Constant")) {
    return {{{*value}}};
  }
  std::vector<Value> inputs;
  for (const std::string& input : node.inputs) {
    const Tensor* constant = index.Constant(input);
    if (!constant && !input.empty()) return std::nullopt;
    inputs.push_back(constant ? Value{*constant} : Value());
  }
  if (node.Is("Identity")) return inputs;  // Without a copy of the weights.

  const double limit = ElementsIn(inputs) + kMaxGrowth;
  if (PredictedElements(node, inputs) > limit) return std::nullopt;
  // A node that fails here is left to fail, with its sample, if it ever runs.
  auto outputs = MakeOrtKernel(index.model(), node, sessions)->Run(inputs, {});
  if (!outputs.ok() || (!inputs.empty() && ElementsIn(*outputs) > limit) ||
      std::ranges::any_of(*outputs, [](const Value& output) {
        return output.container != nullptr;
      })) {
    return std::nullopt;
  }
  return *std::move(outputs);
}

}  // namespace

void FoldConstants(Editor& editor) {
  SessionCache sessions;
  editor.ForEach([&](const Node& node) {
    if (!node.domain.empty() || !node.subgraphs.empty() ||
        std::ranges::find(kNeverFolded, node.op) != kNeverFolded.end() ||
        std::ranges::any_of(node.outputs, [&](const std::string& output) {
          return editor.IsOutput(output);
        })) {
      return;
    }
    const auto outputs = Evaluate(editor, node, sessions);
    if (!outputs) return;
    editor.Remove(node);
    for (size_t i = 0; i < outputs->size(); ++i) {
      if (node.outputs[i].empty()) continue;
      editor.DefineConstant(node.outputs[i], (*outputs)[i].tensor);
    }
  });
}

}  // namespace quantd
