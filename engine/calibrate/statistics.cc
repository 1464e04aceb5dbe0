#include "engine/calibrate/statistics.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

namespace quantd {
namespace {

constexpr int kBinBits = std::countr_zero(unsigned{Statistics::kBinsPerSide});
// Keeps 1 / width a finite float.
constexpr int kMinWidthExponent = -120;
constexpr size_t kBlock = 1024;

}  // namespace

double Statistics::bin_width() const {
  return std::ldexp(1.0, width_exponent_);
}

void Statistics::Add(std::span<const float> values) {
  float low = kEmptyBounds.low;
  float high = kEmptyBounds.high;
  float poison = 0;  // x * 0 is NaN exactly when x is not finite.
  const float* data = values.data();
#pragma omp simd reduction(min : low) reduction(max : high) \
    reduction(+ : poison)
  for (size_t i = 0; i < values.size(); ++i) {
    low = data[i] < low ? data[i] : low;
    high = data[i] > high ? data[i] : high;
    poison += data[i] * 0.0F;
  }
  has_non_finite_ |= std::isnan(poison);
  if (has_non_finite_ || values.empty()) return;
  // Adding zero turns -0 into +0, which would otherwise depend on the order.
  extremes_ = {std::min(extremes_.low, low) + 0.0F,
               std::max(extremes_.high, high) + 0.0F};
  if (low == 0 && high == 0) {
    zeros_ += values.size();
    return;
  }
  GrowToHold(std::max(-low, high));
  Count(values);
}

void Statistics::GrowToHold(float magnitude) {
  const int exponent =
      std::max(std::ilogb(magnitude) + 1 - kBinBits, kMinWidthExponent);
  if (bins_.empty()) {
    bins_.resize(2 * kBinsPerSide);
    width_exponent_ = exponent;
  }
  if (exponent <= width_exponent_) return;
  const int shift = std::min(exponent - width_exponent_, kBinBits);
  const std::vector<uint64_t> fine =
      std::exchange(bins_, std::vector<uint64_t>(bins_.size()));
  for (int bin = -kBinsPerSide; bin < kBinsPerSide; ++bin) {
    bins_[(bin >> shift) + kBinsPerSide] += fine[bin + kBinsPerSide];
  }
  width_exponent_ = exponent;
}

void Statistics::Count(std::span<const float> values) {
  const float inverse_width = std::ldexp(1.0F, -width_exponent_);
  std::array<int32_t, kBlock> indices;
  std::array<uint8_t, kBlock> weights;
  for (size_t start = 0; start < values.size(); start += kBlock) {
    const int count = static_cast<int>(std::min(kBlock, values.size() - start));
    const float* data = &values[start];
    int zeros = 0;
#pragma omp simd reduction(+ : zeros)
    for (int i = 0; i < count; ++i) {
      const float position = data[i] * inverse_width;
      const auto truncated = static_cast<int32_t>(position);
      // The floor, also for a negative value whose position underflowed to 0.
      const int32_t bin =
          truncated -
          static_cast<int32_t>((position < static_cast<float>(truncated)) |
                               ((data[i] < 0) & (truncated == 0)));
      // A zero adds nothing to a bin of its own, so that a run of zeros does
      // not wait on one counter.
      const bool is_zero = data[i] == 0;
      indices[i] = is_zero ? i : bin + kBinsPerSide;
      weights[i] = is_zero ? 0 : 1;
      zeros += is_zero ? 1 : 0;
    }
    zeros_ += zeros;
    for (int i = 0; i < count; ++i) bins_[indices[i]] += weights[i];
  }
}

void Statistics::AddChannels(std::span<const float> values, size_t channels) {
  std::vector<float> low(channels, kEmptyBounds.low);
  std::vector<float> high(channels, kEmptyBounds.high);
  for (size_t start = 0; start < values.size(); start += channels) {
    const float* data = &values[start];
#pragma omp simd
    for (size_t c = 0; c < channels; ++c) {
      low[c] = data[c] < low[c] ? data[c] : low[c];
      high[c] = data[c] > high[c] ? data[c] : high[c];
    }
  }
  channels_.resize(channels, kEmptyBounds);
  for (size_t c = 0; c < channels; ++c) {
    channels_[c] = {std::min(channels_[c].low, low[c]),
                    std::max(channels_[c].high, high[c])};
  }
}

}  // namespace quantd
