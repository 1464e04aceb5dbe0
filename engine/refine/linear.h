#ifndef QUANTD_ENGINE_REFINE_LINEAR_H_
#define QUANTD_ENGINE_REFINE_LINEAR_H_

#include <cstdint>
#include <optional>

#include "engine/graph/graph_index.h"

namespace quantd {

// The constant weights of a Conv, an ungrouped ConvTranspose, a Gemm or a
// MatMul, seen alike as [outputs][channels of the output's group][taps].
struct Linear {
  static std::optional<Linear> Match(const GraphIndex& index, const Node& node);

  int64_t inputs() const { return groups * channels; }
  // The products in each sum.
  int64_t depth() const { return channels * taps; }
  // The input channel that is the first of this output's group.
  int64_t FirstInput(int64_t output) const {
    return output / (outputs / groups) * channels;
  }
  // Where the taps of this output and this channel of its group start.
  int64_t Offset(int64_t output, int64_t channel) const {
    return (output * output_stride) + (channel * channel_stride);
  }
  // The axis that counts channels in an input or output of this rank.
  int ChannelAxis(int rank) const { return is_matrix ? rank - 1 : 1; }

  const Tensor* weights;
  bool is_matrix = false;
  int64_t outputs = 0;
  int64_t groups = 1;
  int64_t channels = 0;
  int64_t taps = 1;
  int64_t output_stride = 0;
  int64_t channel_stride = 0;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_LINEAR_H_
