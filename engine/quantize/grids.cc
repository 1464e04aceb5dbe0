#include "engine/quantize/grids.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "engine/graph/tensor_cast.h"

namespace quantd {
namespace {

// Keeps the product of two scales a normal float.
constexpr float kMinScale = 1e-18F;

// Calls visit(index of the weight, index of its scale) for each weight, in
// loops that vectorize. `block_size` is 0 or else the weights are a matrix.
template <typename Visitor>
void ForEachWeight(const Tensor& weights, std::optional<int> axis,
                   int64_t block_size, Visitor visit) {
  const AxisView view(weights.shape(), axis);
  const int64_t run =
      block_size > 0 ? std::min(block_size, view.inner) : view.inner;
  int64_t offset = 0;
  int64_t next_block = 0;
  for (int64_t outer = 0; outer < view.outer; ++outer) {
    const int64_t first = block_size > 0 ? outer / block_size * view.length : 0;
    if (view.inner == 1) {
#pragma omp simd
      for (int64_t c = 0; c < view.length; ++c) visit(offset + c, first + c);
      offset += view.length;
      continue;
    }
    for (int64_t channel = 0; channel < view.length; ++channel) {
      for (int64_t left = view.inner; left > 0; left -= run) {
        const int64_t scale =
            block_size > 0 && axis == 0 ? next_block++ : first + channel;
        const int64_t end = offset + std::min(run, left);
        for (int64_t i = offset; i < end; ++i) visit(i, scale);
        offset = end;
      }
    }
  }
}

template <typename Visitor>
void ForEachWeight(const Tensor& weights, const v1::TensorPlan& grid,
                   Visitor visit) {
  ForEachWeight(weights,
                grid.has_axis() ? std::optional(grid.axis()) : std::nullopt,
                grid.block_size(), visit);
}

// Unlike std::clamp, it vectorizes.
float RoundWithin(float steps, float low, float high) {
  steps = steps < low ? low : steps;
  return RoundSmallToEven(steps > high ? high : steps);
}

template <typename T>
Tensor RoundWeights(const Tensor& weights, const v1::TensorPlan& grid,
                    std::span<const float> factors) {
  Tensor quantized = Tensor::Allocate(DTypeOf<T>(), weights.shape());
  const v1::TensorPlan plain = Unlevelled(grid, factors);
  const int zero_point = grid.zero_point();
  const auto low = static_cast<float>(grid.min() - zero_point);
  const auto high = static_cast<float>(grid.max() - zero_point);
  const float* from = weights.values<float>().data();
  const float* scales = plain.scales().data();
  T* to = quantized.mutable_values<T>().data();
  ForEachWeight(weights, grid, [=](int64_t i, int64_t scale) {
    to[i] = static_cast<T>(
        static_cast<int>(RoundWithin(from[i] / scales[scale], low, high)) +
        zero_point);
  });
  return quantized;
}

// The least scale for each channel at which no sum overflows. Half the range is
// left for rounding, which can double a weight, and for kernels that subtract
// the zero point's share last.
std::vector<double> SafeScales(const Tensor& weights,
                               const Accumulation& sums) {
  const AxisView view(weights.shape(), sums.channel_axis);
  std::vector<double> scales(view.length);
  const float* from = weights.values<float>().data();
  ForEachWeight(weights, sums.channel_axis, 0,
                [from, to = scales.data()](int64_t i, int64_t channel) {
                  to[channel] += std::abs(from[i]);
                });
  const v1::TensorPlan& input = *sums.input;
  const double largest_input =
      std::max({input.max(), -input.min(), input.max() - input.zero_point(),
                input.zero_point() - input.min()});
  for (size_t channel = 0; channel < scales.size(); ++channel) {
    double reach = largest_input * scales[channel];
    if (channel < sums.bias.size()) {
      reach += std::abs(sums.bias[channel]) / input.scales(0);
    }
    scales[channel] = std::ldexp(reach, 2 - sums.bits);
  }
  return scales;
}

// Lowers each threshold, down to half, to where clipping and rounding together
// have the least squared error.
void ShrinkToLeastError(const Tensor& weights, const v1::TensorPlan& grid,
                        std::vector<float>& thresholds) {
  const auto limit = static_cast<float>(grid.max() - grid.zero_point());
  const std::vector<float> largest = thresholds;
  std::vector<double> least(largest.size(),
                            std::numeric_limits<double>::infinity());
  for (int percent = 100; percent >= 50; percent -= 5) {
    const float share = percent / 100.0F;
    std::vector<double> errors(largest.size());
    const float* from = weights.values<float>().data();
    ForEachWeight(weights, grid, [&](int64_t i, int64_t channel) {
      const float scale = std::max(share * largest[channel] / limit, kMinScale);
      const double error =
          from[i] - (scale * RoundWithin(from[i] / scale, -limit, limit));
      errors[channel] += error * error;
    });
    for (size_t channel = 0; channel < errors.size(); ++channel) {
      if (errors[channel] >= least[channel]) continue;
      least[channel] = errors[channel];
      thresholds[channel] = share * largest[channel];
    }
  }
}

}  // namespace

bool IsGridType(v1::DataType type) {
  return type >= v1::DATA_TYPE_UINT8 && type <= v1::DATA_TYPE_INT32;
}

bool IsSigned(v1::DataType type) {
  return type != v1::DATA_TYPE_UINT8 && type != v1::DATA_TYPE_UINT16;
}

int BitsOf(v1::DataType type) { return BitWidth(static_cast<DType>(type)); }

v1::DataType SmallestType(int64_t bits, bool is_signed) {
  if (bits <= 8) return is_signed ? v1::DATA_TYPE_INT8 : v1::DATA_TYPE_UINT8;
  return is_signed ? v1::DATA_TYPE_INT16 : v1::DATA_TYPE_UINT16;
}

IntegerRange RangeOf(v1::DataType type) {
  const int64_t count = int64_t{1} << BitsOf(type);
  return IsSigned(type) ? IntegerRange{-count / 2, (count / 2) - 1}
                        : IntegerRange{0, count - 1};
}

int BitsOf(const v1::TensorPlan& grid) {
  return std::max<int>(
      2, std::bit_width(static_cast<uint32_t>(grid.max() - grid.min() - 1)));
}

Bounds EndsOf(const v1::TensorPlan& grid) {
  return {(grid.min() - grid.zero_point()) * grid.scales(0),
          (grid.max() - grid.zero_point()) * grid.scales(0)};
}

bool HasPackedBlocks(const v1::TensorPlan& grid) {
  return grid.block_size() > 0 && grid.type() == v1::DATA_TYPE_INT8 &&
         grid.max() <= 7;
}

IntegerRange UsedRange(const v1::TensorPlan& grid, Bounds clamp) {
  const auto integer = [&](float real) {
    return static_cast<int64_t>(std::clamp<double>(
        std::nearbyint(real / grid.scales(0)) + grid.zero_point(), grid.min(),
        grid.max()));
  };
  return {integer(clamp.low), integer(clamp.high)};
}

void SpanBits(v1::DataType type, int bits, v1::TensorPlan& grid) {
  grid.set_type(type);
  grid.set_min(IsSigned(type) ? -(1 << (bits - 1)) : 0);
  grid.set_max(grid.min() + (1 << bits) - 1);
}

void SpanSymmetric(v1::DataType type, int limit, v1::TensorPlan& grid) {
  grid.set_type(type);
  grid.set_zero_point(IsSigned(type) ? 0 : 1 << (BitsOf(type) - 1));
  grid.set_min(grid.zero_point() - limit);
  grid.set_max(grid.zero_point() + limit);
}

v1::TensorPlan Shifted(v1::TensorPlan grid, v1::DataType type, int zero_point) {
  const int shift = zero_point - grid.zero_point();
  grid.set_type(type);
  grid.set_zero_point(zero_point);
  grid.set_min(grid.min() + shift);
  grid.set_max(grid.max() + shift);
  return grid;
}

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

void FitSymmetricGrid(float threshold, v1::TensorPlan& grid) {
  grid.clear_scales();
  grid.add_scales(std::max(std::ldexp(threshold, 1 - BitsOf(grid)), kMinScale));
}

bool GridLiesWithin(const v1::TensorPlan& grid, Bounds bounds) {
  constexpr float kSlack = 1 - 1e-6F;  // The scale was rounded.
  const Bounds ends = EndsOf(grid);
  return ends.low * kSlack >= bounds.low && ends.high * kSlack <= bounds.high;
}

void FitWeightGrid(const Tensor& weights, v1::WeightScale method,
                   const Accumulation* accumulation, v1::TensorPlan& grid) {
  const int64_t count = ElementCount(ShapeOfScales(weights.shape(), grid));
  std::vector<float> largest(count);
  const float* from = weights.values<float>().data();
  ForEachWeight(
      weights, grid, [from, to = largest.data()](int64_t i, int64_t channel) {
        const float magnitude = std::abs(from[i]);
        to[channel] = magnitude > to[channel] ? magnitude : to[channel];
      });
  if (method == v1::WEIGHT_SCALE_MSE) {
    ShrinkToLeastError(weights, grid, largest);
  }
  std::vector<double> safe(count);
  if (accumulation && accumulation->channel_axis) {
    safe = SafeScales(weights, *accumulation);
    if (!grid.has_axis()) safe = {std::ranges::max(safe)};
  }
  const bool fits =
      method == v1::WEIGHT_SCALE_FIT || method == v1::WEIGHT_SCALE_MSE;
  const int steps =
      fits ? grid.max() - grid.zero_point() : 1 << (BitsOf(grid) - 1);
  grid.clear_scales();
  for (int64_t channel = 0; channel < count; ++channel) {
    const float threshold =
        largest[channel] == 0 && !fits ? 1 : largest[channel];
    double scale = std::max<double>(threshold / steps, safe[channel]);
    if (method == v1::WEIGHT_SCALE_POWER2) {
      scale = std::exp2(std::ceil(std::log2(scale)));
    }
    grid.add_scales(std::max(static_cast<float>(scale), kMinScale));
  }
}

Tensor QuantizeWeights(const Tensor& weights, const v1::TensorPlan& grid,
                       std::span<const float> factors) {
  switch (grid.type()) {
    case v1::DATA_TYPE_INT8:
      return RoundWeights<int8_t>(weights, grid, factors);
    case v1::DATA_TYPE_UINT8:
      return RoundWeights<uint8_t>(weights, grid, factors);
    default:
      return *Cast(RoundWeights<int32_t>(weights, grid, factors),
                   static_cast<DType>(grid.type()));
  }
}

Shape ShapeOfScales(const Shape& weights, const v1::TensorPlan& grid) {
  if (!grid.has_axis()) return {};
  if (grid.block_size() == 0) return {weights[grid.axis()]};
  Shape shape = weights;
  int64_t& inputs = shape[1 - grid.axis()];
  inputs = (inputs + grid.block_size() - 1) / grid.block_size();
  return shape;
}

v1::TensorPlan Unlevelled(v1::TensorPlan grid, std::span<const float> factors) {
  for (int c = 0; c < std::ssize(factors); ++c) {
    grid.set_scales(c, grid.scales(c) * factors[c]);
  }
  return grid;
}

void RoundToGrid(const v1::TensorPlan& grid, std::span<float> values) {
  const float scale = grid.scales(0);
  const auto low = static_cast<float>(grid.min() - grid.zero_point());
  const auto high = static_cast<float>(grid.max() - grid.zero_point());
  float* data = values.data();
#pragma omp simd
  for (size_t i = 0; i < values.size(); ++i) {
    data[i] = scale * RoundWithin(data[i] / scale, low, high);
  }
}

Tensor DequantizeWeights(const Tensor& integers, const v1::TensorPlan& grid) {
  Tensor floats = *Cast(integers, DType::kFloat32);
  float* data = floats.mutable_values<float>().data();
  const float* scales = grid.scales().data();
  const auto zero_point = static_cast<float>(grid.zero_point());
  ForEachWeight(floats, grid, [=](int64_t i, int64_t scale) {
    data[i] = (data[i] - zero_point) * scales[scale];
  });
  return floats;
}

Shape AlongAxis(int64_t count, int axis, int rank) {
  Shape shape(rank - axis, 1);
  shape[0] = count;
  return shape;
}

std::vector<float> BiasScales(const v1::TensorPlan& input,
                              const v1::TensorPlan& weights) {
  std::vector<float> scales(weights.scales().begin(), weights.scales().end());
  for (float& scale : scales) scale *= input.scales(0);
  return scales;
}

Tensor QuantizeBias(const Tensor& bias, std::span<const float> scales) {
  constexpr double kLimit = std::numeric_limits<int32_t>::max();
  std::vector<int32_t> integers;
  for (const double value : bias.values<float>()) {
    const double steps = value / scales[integers.size() % scales.size()];
    integers.push_back(static_cast<int32_t>(
        std::nearbyint(std::clamp(steps, -kLimit, kLimit))));
  }
  return Tensor::Vector(integers);
}

}  // namespace quantd
