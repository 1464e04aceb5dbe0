#ifndef QUANTD_ENGINE_GRAPH_LINEAR_H_
#define QUANTD_ENGINE_GRAPH_LINEAR_H_

#include <optional>

#include "engine/graph/graph_index.h"
#include "engine/graph/tensor.h"

namespace quantd {

// The constant weights of a Conv, a ConvTranspose, a Gemm or a MatMul, seen
// alike as [outputs][channels of the output's group][taps].
struct Linear {
  static std::optional<Linear> Of(const GraphIndex& index, const Node& node);
  // The same, but only if it has an activation to read, and if Offset holds:
  // that is, not for a ConvTranspose in groups.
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

  // A copy in which each weight is change(output, input channel, weight). They
  // are visited in the order of the elements.
  template <typename Change>
  Tensor Changed(Change change) const {
    Tensor copy = Tensor::Allocate(DType::kFloat32, weights->shape());
    const float* from = weights->values<float>().data();
    float* to = copy.mutable_values<float>().data();
    const int64_t rows = weights->shape()[0];
    const int64_t columns = weights->shape()[1];
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t first = row / (rows / groups) * columns;
      for (int64_t column = first; column < first + columns; ++column) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          *to++ = outputs_first ? change(row, column, *from++)
                                : change(column, row, *from++);
        }
      }
    }
    return copy;
  }

  const Tensor* weights;
  bool is_matrix = false;
  bool outputs_first = false;
  int64_t outputs = 0;
  int64_t groups = 1;
  int64_t channels = 0;
  int64_t taps = 1;
  int64_t output_stride = 0;
  int64_t channel_stride = 0;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_LINEAR_H_
