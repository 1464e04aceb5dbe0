#ifndef QUANTD_ENGINE_ENCODING_BLOCK_WEIGHTS_H_
#define QUANTD_ENGINE_ENCODING_BLOCK_WEIGHTS_H_

#include <compare>
#include <cstdint>
#include <span>

#include "engine/graph/tensor.h"

namespace quantd {

// Each output channel of a matrix has a float16 scale for every `block_size`
// inputs. At 4 bits each block has a zero point too. At 8 bits one would cost
// more than it gains, so that is 128.
struct BlockFormat {
  auto operator<=>(const BlockFormat&) const = default;

  bool has_zero_points() const { return bits == 4; }
  int64_t BlocksIn(int64_t inputs) const {
    return (inputs + block_size - 1) / block_size;
  }
  Shape ShapeOfCodes(int64_t outputs, int64_t inputs) const {
    return {outputs, BlocksIn(inputs), block_size * bits / 8};
  }
  Shape ShapeOfScales(int64_t outputs, int64_t inputs) const {
    return {outputs, BlocksIn(inputs)};
  }
  Shape ShapeOfZeroPoints(int64_t outputs, int64_t inputs) const {
    return {outputs, has_zero_points() ? (BlocksIn(inputs) + 1) / 2 : 0};
  }
  uint64_t Bytes(int64_t outputs, int64_t inputs) const;

  int bits = 8;
  int64_t block_size = 32;
};

// A matrix as MatMulNBits takes it, low bits first:
//
//   weight = (code - zero point) * scale * the factor of its input
struct BlockWeights {
  // With every weight 0.
  static BlockWeights Allocate(BlockFormat format, int64_t outputs,
                               Tensor input_factors);

  int64_t outputs() const { return codes.shape()[0]; }
  int64_t inputs() const { return input_factors.size(); }
  // Whether any is not 1.
  bool has_factors() const;

  // Whether the tensors have the types and shapes of such a matrix.
  bool Fits(int64_t outputs, int64_t inputs) const;

  // Fills in what Allocate gave. Threads must not share an output.
  void SetBlock(int64_t output, int64_t block,
                std::span<const uint8_t> integers, float scale,
                int zero_point) const;

  // Those outputs, as float32 [count, inputs].
  Tensor Dequantize(int64_t first, int64_t count) const;

  BlockFormat format;
  Tensor codes;          // uint8
  Tensor scales;         // float16
  Tensor zero_points;    // uint8
  Tensor input_factors;  // float16 [inputs]
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_ENCODING_BLOCK_WEIGHTS_H_
