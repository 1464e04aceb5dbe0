#include "engine/encoding/statistics.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>
#include <vector>

#include "engine/runtime/scans.h"

namespace quantd {
namespace {

constexpr int kBinBits = std::countr_zero(unsigned{Statistics::kBinsPerSide});
// Keeps 1 / width a finite float.
constexpr int kMinWidthExponent = -120;
constexpr size_t kBlock = 1024;
constexpr size_t kMinThinnedValues = 16 << 10;
// Fewer large values than this in a sample do not show their distribution.
constexpr size_t kMinLargeValues = 256;
// A tensor of this size can spare three of four cache lines.
constexpr size_t kMinSparseValues = 128 << 10;

// A prime that divides no axis, so that every channel and position has its
// turn.
uint8_t StrideFor(size_t size) {
  for (const uint8_t prime : size < kMinSparseValues
                                 ? std::array{17, 19, 23, 29}
                                 : std::array{67, 71, 73, 79}) {
    if (size % prime != 0) return prime;
  }
  return 1;
}

// Differs from sample to sample, whatever their order.
uint32_t Fingerprint(std::span<const float> values) {
  uint32_t sum = 0;
  for (size_t i = 0; i < values.size(); i += (values.size() / 64) + 1) {
    sum += std::bit_cast<uint32_t>(values[i]);
  }
  return sum;
}

}  // namespace

double Statistics::bin_width() const {
  return std::ldexp(1.0, width_exponent_);
}

void Statistics::Add(std::span<const float> values, Counting counting,
                     size_t channels) {
  if (channels > 0) {
    channel_lows_.resize(channels, kEmptyBounds.low);
    channel_highs_.resize(channels, kEmptyBounds.high);
  }
  // A large tensor comes from memory only once: each stretch is read again
  // while it is in the cache, or later only if it has large values.
  const size_t stretch =
      channels > 0 ? ((kBlock / channels) + 1) * channels : kBlock;
  std::vector<float> magnitudes;
  auto [low, high] = kEmptyBounds;
  for (size_t start = 0; start < values.size(); start += stretch) {
    const auto part =
        values.subspan(start, std::min(stretch, values.size() - start));
    const Extremes found = FindExtremes(part);
    has_non_finite_ |= !found.all_finite;
    low = std::min(low, found.low);
    high = std::max(high, found.high);
    magnitudes.push_back(std::max(-found.low, found.high));
    if (channels > 0) WidenByColumn(part, channel_lows_, channel_highs_);
  }
  if (has_non_finite_ || values.empty()) return;
  // Adding zero turns -0 into +0, which would otherwise depend on the order.
  extremes_ = {std::min(extremes_.low, low) + 0.0F,
               std::max(extremes_.high, high) + 0.0F};
  if (counting == Counting::kNothing) return;
  if (low == 0 && high == 0) {
    zeros_ += values.size();
    return;
  }
  GrowToHold(std::max(-low, high));
  if (counting == Counting::kThinned && values.size() >= kMinThinnedValues) {
    CountThinned(values, magnitudes, stretch);
  } else {
    Count(values, 1);
  }
}

void Statistics::CountThinned(std::span<const float> values,
                              std::span<const float> magnitudes,
                              size_t stretch) {
  const uint8_t stride = StrideFor(values.size());
  const size_t first = Fingerprint(values) % stride;
  std::vector<float> sample((values.size() - first + stride - 1) / stride);
  for (size_t i = 0; i < sample.size(); ++i) {
    sample[i] = values[first + (i * stride)];
  }
  const float large = std::ranges::max(magnitudes) / 2;
  if (CountOutside(sample, -large, large) < kMinLargeValues) {
    std::erase_if(sample, [&](float x) { return std::abs(x) >= large; });
    std::vector<float> picked(stretch);
    for (size_t start = 0; start < values.size(); start += stretch) {
      if (magnitudes[start / stretch] < large) continue;
      const auto block =
          values.subspan(start, std::min(stretch, values.size() - start));
      Count({picked.data(), CopyLarge(block, large, picked.data())}, 1);
    }
  }
  Count(sample, stride);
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

void Statistics::Count(std::span<const float> values, uint8_t weight) {
  if (values.empty()) return;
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
      weights[i] = is_zero ? 0 : weight;
      zeros += is_zero ? weight : 0;
    }
    zeros_ += zeros;
    for (int i = 0; i < count; ++i) bins_[indices[i]] += weights[i];
  }
}

std::vector<Bounds> Statistics::channel_extremes() const {
  std::vector<Bounds> channels(channel_lows_.size());
  for (size_t c = 0; c < channels.size(); ++c) {
    channels[c] = {channel_lows_[c], channel_highs_[c]};
  }
  return channels;
}

}  // namespace quantd
