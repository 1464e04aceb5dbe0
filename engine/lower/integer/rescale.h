// Moves integers from one scale to another, and clamps them.
#ifndef QUANTD_ENGINE_LOWER_INTEGER_RESCALE_H_
#define QUANTD_ENGINE_LOWER_INTEGER_RESCALE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/lower/integer/emitter.h"

namespace quantd {

// The most that a rescaled integer may be.
inline constexpr int64_t kMaxRescaled = (int64_t{1} << 30) - 1;

// ratio = multiplier * 2^(shift - 31), with the multiplier in [2^30, 2^31).
struct FixedPoint {
  int32_t multiplier;
  int shift;
};
// Exact for any finite ratio that is positive. Zero gives (0, 0).
FixedPoint ToFixedPoint(float ratio);

struct RoundingRules {
  bool ties_away_from_zero = false;  // Of a fixed-point multiply. Else upward.
  bool round_for_shift = true;       // Else a right shift takes the floor.
};

// `x` at `scale`, saturated to `limits`, which hold zero and lie within
// kMaxRescaled. Each channel is treated by its own ratio of the scales: as a
// shift if that is a power of two, and else as a fixed-point multiply.
absl::StatusOr<Integers> Rescale(Emitter& emitter, Integers x, float scale,
                                 Interval limits, RoundingRules rules);

// Takes one range, or one for each channel.
Integers Clamp(Emitter& emitter, Integers x,
               const std::vector<Interval>& limits);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_INTEGER_RESCALE_H_
