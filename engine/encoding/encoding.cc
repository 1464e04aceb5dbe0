#include "engine/encoding/encoding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "engine/encoding/float8.h"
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
void ForEachWeight(const Tensor& weights, const Encoding& grid, Visitor visit) {
  ForEachWeight(weights, grid.axis, grid.block_size, visit);
}

// Unlike std::clamp, it vectorizes.
float RoundWithin(float steps, float low, float high) {
  steps = steps < low ? low : steps;
  return RoundSmallToEven(steps > high ? high : steps);
}

template <typename T>
Tensor RoundWeights(const Tensor& weights, const Encoding& grid,
                    std::span<const float> factors) {
  Tensor quantized = Tensor::Allocate(DTypeOf<T>(), weights.shape());
  const Encoding plain = grid.Unlevelled(factors);
  const int zero_point = grid.zero_point;
  const auto low = static_cast<float>(grid.min - zero_point);
  const auto high = static_cast<float>(grid.max - zero_point);
  const float* from = weights.values<float>().data();
  const float* scales = plain.scales.data();
  T* to = quantized.mutable_values<T>().data();
  ForEachWeight(weights, grid, [=](int64_t i, int64_t scale) {
    to[i] = static_cast<T>(
        static_cast<int>(RoundWithin(from[i] / scales[scale], low, high)) +
        zero_point);
  });
  return quantized;
}

Tensor RoundToFloat8Weights(const Tensor& weights, const Encoding& grid) {
  Tensor quantized = Tensor::Allocate(DType::kFloat8, weights.shape());
  ForEachWeight(weights, grid,
                [from = weights.values<float>().data(),
                 to = quantized.mutable_values<uint8_t>().data(),
                 scales = grid.scales.data()](int64_t i, int64_t scale) {
                  to[i] = Float8Bits(from[i] / scales[scale]);
                });
  return quantized;
}

Tensor AsFloats(const Tensor& stored) {
  if (stored.type() != DType::kFloat8) return *Cast(stored, DType::kFloat32);
  Tensor floats = Tensor::Allocate(DType::kFloat32, stored.shape());
  std::ranges::transform(stored.values<uint8_t>(),
                         floats.mutable_values<float>().begin(), Float8Value);
  return floats;
}

// The weights over their scales.
std::vector<float> StepsOf(const Tensor& weights, const Encoding& grid) {
  std::vector<float> steps = weights.ToVector<float>();
  ForEachWeight(weights, grid,
                [to = steps.data(), scales = grid.scales.data()](
                    int64_t i, int64_t scale) { to[i] /= scales[scale]; });
  return steps;
}

float NearestMultiple(float steps, float multiplier) {
  return multiplier * RoundWithin(steps / multiplier, -kCodeLimit, kCodeLimit);
}

Tensor RoundToMultiples(const Tensor& weights, const Encoding& grid) {
  const std::vector<float> steps = StepsOf(weights, grid);
  const std::vector<float> multipliers = grid.Multipliers(weights);
  std::vector<int8_t> integers(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    integers[i] = static_cast<int8_t>(
        NearestMultiple(steps[i], multipliers[i / kMultipliedBlock]));
  }
  return Tensor::Of(weights.shape(), integers);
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
  const Encoding& input = *sums.input;
  const double largest_input =
      std::max({input.max, -input.min, input.max - input.zero_point,
                input.zero_point - input.min});
  for (size_t channel = 0; channel < scales.size(); ++channel) {
    double reach = largest_input * scales[channel];
    if (channel < sums.bias.size()) {
      reach += std::abs(sums.bias[channel]) / input.scales[0];
    }
    scales[channel] = std::ldexp(reach, 2 - sums.bits);
  }
  return scales;
}

// Lowers each threshold, down to half, to where clipping and rounding together
// have the least squared error.
void ShrinkToLeastError(const Tensor& weights, const Encoding& grid,
                        std::vector<float>& thresholds) {
  const auto limit = static_cast<float>(grid.Limit());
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

bool IsGridType(DType type) {
  return (type >= DType::kUint8 && type <= DType::kInt32) ||
         type == DType::kFloat8;
}

bool IsSigned(DType type) {
  return type != DType::kUint8 && type != DType::kUint16;
}

DType SmallestType(int64_t bits, bool is_signed) {
  if (bits <= 8) return is_signed ? DType::kInt8 : DType::kUint8;
  return is_signed ? DType::kInt16 : DType::kUint16;
}

IntegerRange RangeOf(DType type) {
  if (type == DType::kFloat8) return {-kMaxFloat8, kMaxFloat8};
  const int64_t count = int64_t{1} << BitWidth(type);
  return IsSigned(type) ? IntegerRange{-count / 2, (count / 2) - 1}
                        : IntegerRange{0, count - 1};
}

int Encoding::Bits() const {
  if (has_multipliers) return 4;
  if (IsFloat8()) return 8;
  return std::max<int>(2, std::bit_width(static_cast<uint32_t>(max - min - 1)));
}

Bounds Encoding::Ends() const {
  return {(min - zero_point) * scales[0], Limit() * scales[0]};
}

bool Encoding::LiesWithin(Bounds bounds) const {
  constexpr float kSlack = 1 - 1e-6F;  // The scale was rounded.
  return Ends().low * kSlack >= bounds.low &&
         Ends().high * kSlack <= bounds.high;
}

IntegerRange Encoding::UsedRange(Bounds clamp) const {
  const auto integer = [&](float real) {
    return static_cast<int64_t>(std::clamp<double>(
        std::nearbyint(real / scales[0]) + zero_point, min, max));
  };
  return {integer(clamp.low), integer(clamp.high)};
}

bool Encoding::HasPackedBlocks() const {
  return block_size > 0 && type == DType::kInt8 && max <= 7;
}

Shape Encoding::ShapeOfScales(const Shape& weights) const {
  if (!axis) return {};
  if (block_size == 0) return {weights[*axis]};
  Shape shape = weights;
  int64_t& inputs = shape[1 - *axis];
  inputs = (inputs + block_size - 1) / block_size;
  return shape;
}

Encoding Encoding::Widened() const {
  Encoding wide = *this;
  wide.SpanBits(DType::kUint16, 16);
  wide.zero_point *= 256;
  wide.scales[0] /= 256;
  return wide;
}

Encoding Encoding::Unlevelled(std::span<const float> factors) const {
  Encoding plain = *this;
  for (size_t c = 0; c < factors.size(); ++c) plain.scales[c] *= factors[c];
  return plain;
}

Tensor Encoding::Quantize(const Tensor& weights,
                          std::span<const float> factors) const {
  if (has_multipliers) return RoundToMultiples(weights, Unlevelled(factors));
  if (IsFloat8()) return RoundToFloat8Weights(weights, Unlevelled(factors));
  if (type == DType::kInt8) {
    return RoundWeights<int8_t>(weights, *this, factors);
  }
  if (type == DType::kUint8) {
    return RoundWeights<uint8_t>(weights, *this, factors);
  }
  return *Cast(RoundWeights<int32_t>(weights, *this, factors), type);
}

std::vector<float> Encoding::Multipliers(const Tensor& weights) const {
  if (!has_multipliers) return {};
  const std::vector<float> steps = StepsOf(weights, *this);
  std::vector<float> multipliers;
  for (size_t first = 0; first < steps.size(); first += kMultipliedBlock) {
    std::array<float, kMultipliedLimit / kCodeLimit> errors = {};
    for (size_t i = first; i < std::min(steps.size(), first + kMultipliedBlock);
         ++i) {
      for (int m = 0; m < std::ssize(errors); ++m) {
        const float error = steps[i] - NearestMultiple(steps[i], m + 1);
        errors[m] += error * error;
      }
    }
    multipliers.push_back(1 +
                          (std::ranges::min_element(errors) - errors.begin()));
  }
  return multipliers;
}

Tensor Encoding::Dequantize(const Tensor& integers) const {
  Tensor floats = AsFloats(integers);
  float* data = floats.mutable_values<float>().data();
  const float* steps = scales.data();
  const auto zero = static_cast<float>(zero_point);
  ForEachWeight(floats, *this, [=](int64_t i, int64_t scale) {
    data[i] = (data[i] - zero) * steps[scale];
  });
  return floats;
}

void Encoding::Round(std::span<float> values) const {
  const float scale = scales[0];
  const auto low = static_cast<float>(min - zero_point);
  const auto high = static_cast<float>(Limit());
  const bool is_float8 = IsFloat8();
  float* data = values.data();
#pragma omp simd
  for (size_t i = 0; i < values.size(); ++i) {
    const float steps = data[i] / scale;
    data[i] = scale * (is_float8 ? RoundToFloat8(steps)
                                 : RoundWithin(steps, low, high));
  }
}

void Encoding::SpanBits(DType stored, int bits) {
  type = stored;
  min = IsSigned(type) ? -(1 << (bits - 1)) : 0;
  max = min + (1 << bits) - 1;
}

void Encoding::SpanSymmetric(DType stored, int limit) {
  type = stored;
  if (IsFloat8()) limit = kMaxFloat8;
  zero_point = IsSigned(type) ? 0 : 1 << (BitWidth(type) - 1);
  min = zero_point - limit;
  max = zero_point + limit;
}

void Encoding::Shift(DType stored, int zero) {
  type = stored;
  min += zero - zero_point;
  max += zero - zero_point;
  zero_point = zero;
}

void Encoding::Fit(Bounds range, Bounds limits) {
  const double low = std::min(range.low, 0.0F);
  const double high = std::max(range.high, 0.0F);
  const int steps = max - min;
  double scale = std::max<double>((high - low) / steps, kMinScale);
  const int below = static_cast<int>(std::nearbyint(-low / scale));
  if (below > 0) scale = std::min<double>(scale, -limits.low / below);
  if (below < steps && limits.high > 0) {
    scale = std::min<double>(scale, limits.high / (steps - below));
  }
  scales = {static_cast<float>(scale)};
  zero_point = min + below;
}

void Encoding::FitSymmetric(float threshold) {
  scales = {std::max(
      IsFloat8() ? threshold / kMaxFloat8 : std::ldexp(threshold, 1 - Bits()),
      kMinScale)};
}

void FitWeightGrid(const Tensor& weights, v1::WeightScale method,
                   const Accumulation* accumulation, Encoding& grid) {
  const int64_t count = ElementCount(grid.ShapeOfScales(weights.shape()));
  std::vector<float> largest(count);
  const float* from = weights.values<float>().data();
  ForEachWeight(
      weights, grid, [from, to = largest.data()](int64_t i, int64_t channel) {
        const float magnitude = std::abs(from[i]);
        to[channel] = magnitude > to[channel] ? magnitude : to[channel];
      });
  if (method == v1::WEIGHT_SCALE_MSE && !grid.IsFloat8()) {
    ShrinkToLeastError(weights, grid, largest);
  }
  std::vector<double> safe(count);
  if (accumulation && accumulation->channel_axis && !grid.IsFloat8()) {
    safe = SafeScales(weights, *accumulation);
    if (!grid.axis) safe = {std::ranges::max(safe)};
  }
  const bool fits =
      method == v1::WEIGHT_SCALE_FIT || method == v1::WEIGHT_SCALE_MSE;
  const int steps =
      fits || grid.IsFloat8() ? grid.Limit() : 1 << (grid.Bits() - 1);
  grid.scales.clear();
  for (int64_t channel = 0; channel < count; ++channel) {
    const float threshold =
        largest[channel] == 0 && !fits ? 1 : largest[channel];
    double scale = std::max<double>(threshold / steps, safe[channel]);
    if (method == v1::WEIGHT_SCALE_POWER2) {
      scale = std::exp2(std::ceil(std::log2(scale)));
    }
    grid.scales.push_back(std::max(static_cast<float>(scale), kMinScale));
  }
}

Shape AlongAxis(int64_t count, int axis, int rank) {
  Shape shape(rank - axis, 1);
  shape[0] = count;
  return shape;
}

std::vector<float> BiasScales(const Encoding& input, const Encoding& weights) {
  std::vector<float> scales = weights.scales;
  for (float& scale : scales) scale *= input.scales[0];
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
  return Tensor::Of(bias.shape(), integers);
}

}  // namespace quantd
