#ifndef QUANTD_ENGINE_RUNTIME_BLOCK_ROUNDING_H_
#define QUANTD_ENGINE_RUNTIME_BLOCK_ROUNDING_H_

#include <array>
#include <cstdint>

#include "engine/runtime/sgemm.h"

namespace quantd {

// The output channels that are rounded side by side.
inline constexpr int64_t kRoundedAtOnce = 64;

struct BlockGrids {
  std::array<float, kRoundedAtOnce> scales;  // float16 holds each exactly.
  std::array<float, kRoundedAtOnce> zero_points;
};

// Rounds one block of weights to 4 or 8 bits. For each column w of `weights`
// and y of `targets`, it looks for the grid, and the v on it, that make
//
//   |L'(v - w) - y|
//
// the least. L is the lower triangle of `lower`. At 8 bits zero points are 128.
// `targets` is used up, and `codes` gets v's integers.
BlockGrids RoundBlock(int bits, const Matrix& lower, const Matrix& weights,
                      const Matrix& targets, const Matrix& codes);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_BLOCK_ROUNDING_H_
