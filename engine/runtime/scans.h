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

// For rows as long as the three, each of which takes in a column's values.
// Gives the lowest value, or 0.
float SumByColumn(std::span<const float> rows, std::span<float> magnitudes,
                  float* sums, float* squares);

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

void RoundToBfloat16(std::span<const float> values, uint16_t* to);

// Of uint8 values.
struct ByteGrid {
  bool operator==(const ByteGrid&) const = default;

  float scale = 1;
  int32_t zero_point = 0;
};

// As QuantizeLinear.
void RoundToGrid(std::span<const float> values, uint8_t* to, ByteGrid grid);

// As DequantizeLinear of both, Add and QuantizeLinear.
void AddOnGrids(std::span<const uint8_t> left, ByteGrid left_grid,
                std::span<const uint8_t> right, ByteGrid right_grid,
                uint8_t* to, ByteGrid grid);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_SCANS_H_
