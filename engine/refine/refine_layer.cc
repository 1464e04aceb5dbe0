#include "engine/refine/refine_layer.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/graph/tensor_cast.h"
#include "engine/quantize/grids.h"
#include "engine/refine/adaptive_rounding.h"
#include "engine/refine/bias_correction.h"
#include "engine/refine/effort.h"
#include "engine/refine/patches.h"
#include "engine/refine/refined_weights.h"
#include "engine/runtime/conv_geometry.h"

namespace quantd {
namespace {

// With fewer patches, a mean is mostly noise.
constexpr int64_t kMinRows = 16;

Matrix AsMatrix(Tensor& tensor) {
  return {tensor.mutable_values<float>().data(), tensor.shape()[0],
          tensor.shape()[1], tensor.shape()[1]};
}

struct TwinPatches {
  Tensor floats;
  Tensor quantized;
};

// The same number from each sample, where it has that many.
absl::StatusOr<TwinPatches> Gather(const Node& node, const Linear& linear,
                                   std::span<const TwinInput> inputs,
                                   const Effort& effort,
                                   const SampleRunner& runner) {
  const int64_t columns = linear.inputs() * linear.taps;
  const int64_t wanted = std::min(effort.rows, effort.patch_elements / columns);
  std::vector<int64_t> starts = {0};
  starts.reserve(inputs.size() + 1);
  for (const TwinInput& input : inputs) {
    ASSIGN_OR_RETURN(const int64_t count,
                     CountPatches(node, linear, input.floats));
    starts.push_back(
        starts.back() +
        std::min(count, std::max<int64_t>(1, wanted / std::ssize(inputs))));
  }
  TwinPatches patches{
      Tensor::Allocate(DType::kFloat32, {starts.back(), columns}),
      Tensor::Allocate(DType::kFloat32, {starts.back(), columns})};
  RETURN_IF_ERROR(
      runner.ForEachIndex(inputs.size(), [&](size_t i) -> absl::Status {
        const int64_t rows = starts[i + 1] - starts[i];
        RETURN_IF_ERROR(
            CopyPatches(node, linear, inputs[i].floats, i,
                        AsMatrix(patches.floats).Rows(starts[i], rows)));
        return CopyPatches(node, linear, inputs[i].quantized, i,
                           AsMatrix(patches.quantized).Rows(starts[i], rows));
      }));
  return patches;
}

}  // namespace

bool CanRefine(const Network& network, const Layer& layer,
               const v1::LayerPlan& plan) {
  const std::optional<Linear> linear =
      Linear::Match(network.index, *layer.node);
  // Narrow sums have no room for weights that grow.
  return linear && IsQuantized(plan) && layer.role == Role::kProduct &&
         layer.obstacle.empty() && !layer.node->Is("ConvTranspose") &&
         layer.scheme.sum_bits >= 32 &&
         !HasDisputedPadding(*layer.node,
                             std::span(linear->weights->shape()).subspan(2));
}

absl::StatusOr<std::optional<v1::RefinedLayer>> RefineLayer(
    const Network& network, const Layer& layer, const PlanIndex& plan,
    std::span<const TwinInput> inputs, const SampleRunner& runner) {
  const Node& node = *layer.node;
  const v1::LayerPlan& decided = *plan.layers.at(node.name);
  const Linear linear = *Linear::Match(network.index, node);
  const Effort effort = EffortFor(network.options);
  // Each layer would need its own copy of shared weights.
  const bool rounds =
      network.options.adaptive_rounding() && !layer.shares_weights;
  const bool corrects = network.options.bias_correction() &&
                        (layer.bias_add || !node.Is("MatMul"));
  if (!rounds && !corrects) return std::nullopt;
  ASSIGN_OR_RETURN(TwinPatches patches,
                   Gather(node, linear, inputs, effort, runner));
  if (patches.floats.shape()[0] < kMinRows) return std::nullopt;
  const std::span<float> floats = patches.floats.mutable_values<float>();
  const std::span<float> quantized = patches.quantized.mutable_values<float>();
  if (!decided.inputs().empty()) {
    RoundToGrid(*plan.activations.at(decided.inputs(0)), quantized);
  }

  std::vector<double> float_mean;
  std::vector<double> quantized_mean;
  if (corrects) {
    float_mean = Centre(AsMatrix(patches.floats));
    quantized_mean = Centre(AsMatrix(patches.quantized));
  }
  const v1::TensorPlan grid =
      Unlevelled(decided.weights(0), decided.output_channel_factors());
  Tensor weights = *linear.weights;
  if (rounds) {
#pragma omp simd
    for (size_t i = 0; i < floats.size(); ++i) floats[i] -= quantized[i];
    ASSIGN_OR_RETURN(
        weights,
        RoundAdaptively(linear, grid, AsMatrix(patches.quantized),
                        AsMatrix(patches.floats), effort.block, runner));
    if (!AllFinite(weights)) return std::nullopt;
  }
  const Tensor integers = QuantizeWeights(weights, grid);

  v1::RefinedLayer refined;
  refined.set_name(node.name);
  refined.set_source_sha256(RefinementSource(network.index, layer, decided));
  if (rounds) refined.set_weights(integers.bytes());
  if (corrects) {
    const Tensor* before = network.index.Constant(layer.Bias());
    const std::vector<float> bias = CorrectBias(
        linear, before ? before->values<float>() : std::span<const float>(),
        rounds ? weights : DequantizeWeights(integers, grid), float_mean,
        quantized_mean);
    if (!AllFinite(Tensor::Vector(bias))) return std::nullopt;
    refined.mutable_bias()->Assign(bias.begin(), bias.end());
  }
  return refined;
}

}  // namespace quantd
