// Arithmetic on float32 constants, channel by channel, for the folding passes.
#ifndef QUANTD_ENGINE_PASSES_CHANNEL_MATH_H_
#define QUANTD_ENGINE_PASSES_CHANNEL_MATH_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/graph/editor.h"

namespace quantd {

// y[c] = scale[c] * x[c] + shift[c], along axis 1.
struct ChannelAffine {
  std::vector<float> scale;
  std::vector<float> shift;
};

// What a BatchNormalization does, if it is in inference mode and constant.
std::optional<ChannelAffine> MatchBatchNorm(const GraphIndex& index,
                                            const Node& node);

// A constant as one value for each channel, if broadcasting it against a tensor
// [N, channels, ...] of this rank varies along axis 1 alone.
std::optional<std::vector<float>> AsChannelVector(const Tensor* constant,
                                                  int rank, int64_t channels);

// The constant weights and bias of a Conv, a ConvTranspose or a normalized
// Gemm.
class LinearWeights {
 public:
  static std::optional<LinearWeights> Match(const GraphIndex& index,
                                            const Node& node);

  int64_t input_channels() const { return groups_ * Extent(!outputs_first_); }
  int64_t output_channels() const { return std::ssize(bias_); }
  int rank() const { return weights_.rank(); }

  // Each makes the layer also do `affine`, after or before its own work.
  void ApplyAfter(const ChannelAffine& affine);
  void ApplyBefore(const ChannelAffine& affine);

  // Gives the node these weights as new constants, unless they overflowed.
  bool Store(Editor& editor, const Node& node) const;

 private:
  LinearWeights() = default;

  // The size within one group of the first axis, or of the second.
  int64_t Extent(bool first) const {
    return first ? weights_.shape()[0] / groups_ : weights_.shape()[1];
  }
  // Calls visit(output channel, input channel, weights) on a new copy.
  template <typename Visitor>
  void Rewrite(Visitor visit);

  Tensor weights_;
  bool weights_changed_ = false;
  std::vector<float> bias_;
  int64_t groups_ = 1;
  bool outputs_first_ = true;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_PASSES_CHANNEL_MATH_H_
