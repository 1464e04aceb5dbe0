// Passes over whole tensors, in the widest vectors that the CPU has.
#ifndef QUANTD_ENGINE_RUNTIME_SCANS_H_
#define QUANTD_ENGINE_RUNTIME_SCANS_H_

#include <cstddef>
#include <cstdint>
#include <span>

namespace quantd {

// Of no values, `low` is infinity and `high` its negative.
struct Extremes {
  float low;
  float high;
  bool all_finite;  // If not, the other two mean nothing.
};
Extremes FindExtremes(std::span<const float> values);

// For rows as long as `low` and `high`, which come to hold each column.
void WidenByColumn(std::span<const float> rows, std::span<float> low,
                   std::span<float> high);

// Copies the values whose magnitude is `least` or more, and counts them. `to`
// must have room for all the values.
size_t CopyLarge(std::span<const float> values, float least, float* to);

uint64_t CountOutside(std::span<const float> values, float low, float high);

// Sums of squares, which are not finite if any value is not.
struct Powers {
  double expected;
  double actual;
  double error;
  double max_error;
};
Powers SumPowers(std::span<const float> expected,
                 std::span<const float> actual);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_SCANS_H_
