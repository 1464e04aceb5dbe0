// Rounds each product's weights adaptively and corrects its bias, as the
// options say.
#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/config/effort.h"
#include "engine/encoding/encoding.h"
#include "engine/graph/tensor_cast.h"
#include "engine/measure/block_runner.h"
#include "engine/methods/adaptive_rounding.h"
#include "engine/methods/bias_correction.h"
#include "engine/methods/method.h"
#include "engine/methods/patches.h"
#include "engine/runtime/conv_geometry.h"
#include "engine/runtime/scans.h"

namespace quantd {
namespace {

// With fewer patches, a mean is mostly noise.
constexpr int64_t kMinRows = 16;
// The share of the earlier layers' errors that a layer tries to make up for.
// The rest of what a fit would find in them holds only for its own samples.
constexpr float kTrustInErrors = 0.5;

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
                        RowsOf(patches.floats).Rows(starts[i], rows)));
        return CopyPatches(node, linear, inputs[i].quantized, i,
                           RowsOf(patches.quantized).Rows(starts[i], rows));
      }));
  return patches;
}

// How much each row counts. A normalization will shrink a huge token with its
// errors, so it counts no more than a typical one.
std::vector<float> RowWeights(const Matrix& rows, bool are_tokens) {
  std::vector<float> weights(rows.rows, 1);
  if (!are_tokens) return weights;
  for (int64_t row = 0; row < rows.rows; ++row) {
    const std::span<const float> values(rows.row(row), rows.columns);
    weights[row] = static_cast<float>(SumPowers(values, values).expected);
  }
  std::vector<float> sorted = weights;
  std::ranges::sort(sorted);
  const float typical = sorted[sorted.size() * 3 / 4];
  for (float& weight : weights) {
    weight = weight > typical && typical > 0 ? typical / weight : 1;
  }
  return weights;
}

bool CanFit(const Network& network, const Layer& layer,
            const LayerChoice& choice) {
  const std::optional<Linear> linear =
      Linear::Match(network.index, *layer.node);
  // Narrow sums have no room for weights that grow.
  return linear && choice.IsQuantized() && layer.role == Role::kProduct &&
         layer.obstacle.empty() && !layer.node->Is("ConvTranspose") &&
         layer.scheme.sum_bits >= 32 &&
         !HasDisputedPadding(*layer.node,
                             std::span(linear->weights->shape()).subspan(2));
}

// Gives nothing where the inputs are too few, or not finite.
absl::StatusOr<std::optional<FittedLayer>> FitLayer(
    const Network& network, const Layer& layer, const Plan& plan,
    std::span<const TwinInput> inputs, const SampleRunner& runner) {
  const Node& node = *layer.node;
  const LayerChoice& choice = plan[layer];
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
  if (const Grid* input = plan.InputOf(choice)) input->Round(quantized);
  const std::vector<float> shares =
      RowWeights(RowsOf(patches.floats), linear.is_matrix);
  std::vector<double> float_mean;
  std::vector<double> quantized_mean;
  if (corrects) {
    float_mean = Centre(RowsOf(patches.floats), shares);
    quantized_mean = Centre(RowsOf(patches.quantized), shares);
  }
  if (linear.is_matrix) {
    for (size_t row = 0; row < shares.size(); ++row) {
      const float weight = std::sqrt(shares[row]);
      for (const std::span<float> rows : {floats, quantized}) {
        for (float& value :
             rows.subspan(row * linear.channels, linear.channels)) {
          value *= weight;
        }
      }
    }
  }
  const Encoding grid =
      choice.weights[0].Unlevelled(choice.output_channel_factors);
  Tensor weights = *linear.weights;
  if (rounds) {
#pragma omp simd
    for (size_t i = 0; i < floats.size(); ++i) {
      floats[i] = (floats[i] - quantized[i]) * kTrustInErrors;
    }
    ASSIGN_OR_RETURN(
        const std::optional<Tensor> rounded,
        RoundAdaptively(linear, grid, RowsOf(patches.quantized),
                        RowsOf(patches.floats), effort.block, runner));
    if (!rounded) return std::nullopt;
    weights = *rounded;
  }
  const Tensor integers = grid.Quantize(weights);

  FittedLayer fitted;
  if (rounds) fitted.weights = integers.shared_bytes();
  if (corrects) {
    const Tensor* before = network.index.Constant(layer.Bias());
    fitted.bias = CorrectBias(
        linear, before ? before->values<float>() : std::span<const float>(),
        rounds ? weights : grid.Dequantize(integers), float_mean,
        quantized_mean);
    if (!AllFinite(Tensor::Vector(fitted.bias))) return std::nullopt;
  }
  return fitted;
}

}  // namespace

Proposal FitWeights(Candidate candidate, Evaluator& evaluator) {
  const Network& network = evaluator.network();
  if (!network.options.adaptive_rounding() &&
      !network.options.bias_correction()) {
    return std::nullopt;
  }
  Plan& plan = candidate.plan;
  const Fitter fitter = {
      [&](const Layer& layer) { return CanFit(network, layer, plan[layer]); },
      [&](const Layer& layer, std::span<const TwinInput> inputs) {
        return FitLayer(network, layer, plan, inputs, evaluator.runner());
      }};
  ASSIGN_OR_RETURN(const Steps* steps, evaluator.InSteps());
  ASSIGN_OR_RETURN(plan.fitted,
                   RunBlocks(*steps, plan, evaluator.FittingSamples(),
                             evaluator.runner(), fitter));
  return candidate;
}

}  // namespace quantd
