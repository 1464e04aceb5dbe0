#ifndef QUANTD_ENGINE_LOWER_PACKED_BLOCKS_H_
#define QUANTD_ENGINE_LOWER_PACKED_BLOCKS_H_

#include <string>

#include "engine/graph/editor.h"
#include "engine/plan/plan.h"

namespace quantd {

// A matrix of weights as MatMulNBits takes it: for each output channel its
// blocks, of 4 or 8 bits.
struct PackedBlocks {
  // Adds the constants. `integers` are on `grid`, for which HasPackedBlocks
  // holds.
  static PackedBlocks Add(Editor& editor, const Tensor& integers,
                          const Grid& grid);

  // Rewrites a Gemm or MatMul.
  void Multiply(Editor& editor, const Node& product, bool float_input) const;
  // Rewrites a Gather of output channels, as for an embedding tied to such a
  // product.
  void LookUp(Editor& editor, const Node& gather) const;

  std::string bytes;   // [outputs, blocks, block_size * bits / 8]
  std::string scales;  // [outputs, blocks]
  int64_t outputs;
  int64_t inputs;
  int64_t block_size;
  int64_t bits = 4;
  // Of 4 bits, two to a byte. Without them, zero is in the middle of the range.
  std::string zero_points;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_PACKED_BLOCKS_H_
