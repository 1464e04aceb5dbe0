// Makes oneDNN's int8 kernels exact on every CPU.
//
// Without VNNI they add two u8 x s8 products in a saturating int16. That is
// safe while weights stay within 64, as 2 * 255 * 64 < 32768. So a larger
// weight is split into parts that do, and its input is repeated to match:
//
//   x * w = x * w1 + x * w2 + ...
//
// The sum stays inside one primitive, in int32, with its fused tail.
#ifndef QUANTD_ENGINE_RUNTIME_SPLIT_WEIGHTS_H_
#define QUANTD_ENGINE_RUNTIME_SPLIT_WEIGHTS_H_

#include <cstdint>

#include "engine/graph/tensor.h"

namespace quantd {

inline constexpr int kMaxUnsaturatedWeight = 64;

struct SplitWeights {
  Tensor weights;  // int8, `parts` times as long on the input axis.
  int parts = 1;
};

// Takes int8 or uint8 weights, and subtracts the zero point, which oneDNN's
// convolution has no other way to take. No part exceeds `limit`.
SplitWeights Split(const Tensor& weights, int32_t zero_point, int input_axis,
                   int limit = kMaxUnsaturatedWeight);

// Repeats each element of a uint8 tensor along its last axis.
Tensor RepeatElements(const Tensor& data, int times);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_SPLIT_WEIGHTS_H_
