#include "engine/quantize/grids.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

namespace quantd {
namespace {

// Keeps the product of two scales a normal float.
constexpr float kMinScale = 1e-18F;
// Half of int32's range: the rest is for rounding, which adds up to 255 / 2 for
// each weight, and for kernels that subtract the zero point's share last.
constexpr double kAccumulatorBudget = 1 << 30;
constexpr double kLargestInput = 255;

AxisView ChannelsOf(const Tensor& weights, const v1::TensorPlan& grid) {
  return {weights.shape(),
          grid.has_axis() ? std::optional(grid.axis()) : std::nullopt};
}

// Calls visit(channel, offset, elements) for each run within one channel.
template <typename Visitor>
void ForEachRun(const Tensor& weights, const AxisView& view, Visitor visit) {
  const std::span<const float> values = weights.values<float>();
  size_t offset = 0;
  for (int64_t outer = 0; outer < view.outer; ++outer) {
    for (int64_t channel = 0; channel < view.length; ++channel) {
      visit(channel, offset, values.subspan(offset, view.inner));
      offset += view.inner;
    }
  }
}

// Adding 1.5 * 2^23 leaves no bits for a fraction. Unlike nearbyint, it needs
// no call on a CPU without SSE4.
float RoundSmallToEven(float value) {
  constexpr float kShift = 12582912.0F;
  return (value + kShift) - kShift;
}

float FactorAt(std::span<const float> factors, size_t channel) {
  return factors.empty() ? 1 : factors[channel];
}

}  // namespace

void FitGrid(Bounds range, Bounds limits, v1::TensorPlan& grid) {
  const double low = std::min(range.low, 0.0F);
  const double high = std::max(range.high, 0.0F);
  const int steps = grid.max() - grid.min();
  double scale = std::max<double>((high - low) / steps, kMinScale);
  const int below = static_cast<int>(std::nearbyint(-low / scale));
  if (below > 0) scale = std::min<double>(scale, -limits.low / below);
  if (below < steps && limits.high > 0) {
    scale = std::min<double>(scale, limits.high / (steps - below));
  }
  grid.clear_scales();
  grid.add_scales(static_cast<float>(scale));
  grid.set_zero_point(grid.min() + below);
}

bool GridLiesWithin(const v1::TensorPlan& grid, Bounds bounds) {
  const float scale = grid.scales(0) * (1 - 1e-6F);  // It was rounded.
  return (grid.min() - grid.zero_point()) * scale >= bounds.low &&
         (grid.max() - grid.zero_point()) * scale <= bounds.high;
}

void FitWeightGrid(const Tensor& weights, const Accumulation* accumulation,
                   v1::TensorPlan& grid) {
  const AxisView view = ChannelsOf(weights, grid);
  std::vector<float> largest(view.length);
  std::vector<double> total(view.length);
  ForEachRun(weights, view, [&](int64_t channel, size_t, auto run) {
    for (const float weight : run) {
      largest[channel] = std::max(largest[channel], std::abs(weight));
      total[channel] += std::abs(weight);
    }
  });
  grid.clear_scales();
  for (int64_t channel = 0; channel < view.length; ++channel) {
    double scale = largest[channel] / (grid.max() - grid.zero_point());
    if (accumulation && grid.has_axis()) {
      double reach = kLargestInput * total[channel];
      if (!accumulation->bias.empty()) {
        reach +=
            std::abs(accumulation->bias[channel]) / accumulation->input_scale;
      }
      scale = std::max(scale, reach / kAccumulatorBudget);
    }
    grid.add_scales(std::max(static_cast<float>(scale), kMinScale));
  }
}

Tensor QuantizeWeights(const Tensor& weights, const v1::TensorPlan& grid,
                       std::span<const float> factors) {
  Tensor quantized =
      Tensor::Allocate(static_cast<DType>(grid.type()), weights.shape());
  uint8_t* target = quantized.mutable_values<uint8_t>().data();
  const int zero_point = grid.zero_point();
  const auto low = static_cast<float>(grid.min() - zero_point);
  const auto high = static_cast<float>(grid.max() - zero_point);
  const float* scales = grid.scales().data();
  ForEachRun(weights, ChannelsOf(weights, grid),
             [&](int64_t channel, size_t offset, auto run) {
               const float scale = scales[channel] * FactorAt(factors, channel);
               for (const float weight : run) {
                 const float steps =
                     RoundSmallToEven(std::clamp(weight / scale, low, high));
                 target[offset++] =
                     static_cast<uint8_t>(static_cast<int>(steps) + zero_point);
               }
             });
  return quantized;
}

Tensor QuantizeBias(const Tensor& bias, std::span<const float> scales,
                    std::span<const float> factors) {
  constexpr double kLimit = std::numeric_limits<int32_t>::max();
  std::vector<int32_t> integers;
  for (const double value : bias.values<float>()) {
    const size_t channel = integers.size();
    const double steps = value / FactorAt(factors, channel) / scales[channel];
    integers.push_back(static_cast<int32_t>(
        std::nearbyint(std::clamp(steps, -kLimit, kLimit))));
  }
  return Tensor::Vector(integers);
}

}  // namespace quantd
