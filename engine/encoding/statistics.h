#ifndef QUANTD_ENGINE_ENCODING_STATISTICS_H_
#define QUANTD_ENGINE_ENCODING_STATISTICS_H_

#include <algorithm>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "engine/graph/match.h"

namespace quantd {

inline constexpr Bounds kEmptyBounds = {
    std::numeric_limits<float>::infinity(),
    -std::numeric_limits<float>::infinity()};

// How much goes into a histogram, which costs more than all else here.
enum class Counting {
  kNothing,
  // Of a large tensor, an evenly spaced sample. The upper half of its
  // magnitudes, where ranges are cut, is counted whole if few values are there.
  kThinned,
  kEverything,
};

// What calibration keeps of one tensor, in fixed memory. The result is the same
// in whatever order the tensors arrive.
//
// The histogram has equal bins on both sides of zero. Their width is a power of
// two, and doubles by merging neighbours when a larger value comes, so each
// count is what it would have been at the final width from the start.
// Not thread-safe.
class Statistics {
 public:
  static constexpr int kBinsPerSide = 4096;

  // With `channels`, the size of the last axis, it also tracks each channel's
  // extremes.
  void Add(std::span<const float> values,
           Counting counting = Counting::kEverything, size_t channels = 0);

  // Whether any value was NaN or infinite. The rest is then incomplete.
  bool has_non_finite() const { return has_non_finite_; }
  bool empty() const { return extremes_.low > extremes_.high; }
  Bounds extremes() const { return extremes_; }
  float magnitude() const { return std::max(-extremes_.low, extremes_.high); }
  std::vector<Bounds> channel_extremes() const;

  // Exact zeros are in no bin: every grid holds them without error.
  uint64_t zeros() const { return zeros_; }
  // Bin i counts [(i - kBinsPerSide) * width, (i + 1 - kBinsPerSide) * width).
  // Empty if only zeros have come, or nothing was counted.
  const std::vector<uint64_t>& bins() const { return bins_; }
  double bin_width() const;

 private:
  void GrowToHold(float magnitude);
  void Count(std::span<const float> values, uint8_t weight);
  // `magnitudes` are those of each stretch of the values.
  void CountThinned(std::span<const float> values,
                    std::span<const float> magnitudes, size_t stretch);

  bool has_non_finite_ = false;
  Bounds extremes_ = kEmptyBounds;
  std::vector<float> channel_lows_;
  std::vector<float> channel_highs_;
  uint64_t zeros_ = 0;
  std::vector<uint64_t> bins_;
  int width_exponent_ = 0;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_ENCODING_STATISTICS_H_
