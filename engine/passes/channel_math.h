// Arithmetic on float32 constants, channel by channel, for the folding passes.
#ifndef QUANTD_ENGINE_PASSES_CHANNEL_MATH_H_
#define QUANTD_ENGINE_PASSES_CHANNEL_MATH_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "engine/graph/editor.h"
#include "engine/graph/linear.h"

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

// A Conv, a ConvTranspose or a normalized Gemm, which can take an affine into
// its constants.
class FoldingLayer {
 public:
  static std::optional<FoldingLayer> Match(const GraphIndex& index,
                                           const Node& node);

  int64_t input_channels() const { return linear_.inputs(); }
  int64_t output_channels() const { return linear_.outputs; }
  int rank() const { return linear_.weights->rank(); }

  // Each makes the layer also do `affine`, after or before its own work.
  void ApplyAfter(const ChannelAffine& affine);
  void ApplyBefore(const ChannelAffine& affine);

  // Gives the node these weights as new constants, unless they overflowed.
  bool Store(Editor& editor, const Node& node) const;

 private:
  explicit FoldingLayer(const Linear& linear)
      : linear_(linear), bias_(linear.outputs) {}
  void SetWeights(Tensor weights);

  Linear linear_;
  std::unique_ptr<Tensor> changed_weights_;
  std::vector<float> bias_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_PASSES_CHANNEL_MATH_H_
