#include "engine/passes/channel_math.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "engine/graph/tensor_cast.h"

namespace quantd {

std::optional<ChannelAffine> MatchBatchNorm(const GraphIndex& index,
                                            const Node& node) {
  if (!node.Is("BatchNormalization") ||
      node.Get<int64_t>("training_mode", 0) != 0 || node.outputs.size() != 1) {
    return std::nullopt;
  }
  std::array<std::span<const float>, 4> parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Tensor* constant = index.Constant(node.Input(i + 1), DType::kFloat32);
    if (!constant) return std::nullopt;
    parameters[i] = constant->values<float>();
    if (parameters[i].size() != parameters[0].size()) return std::nullopt;
  }
  const auto [gamma, beta, mean, variance] = parameters;
  const double epsilon = node.Get("epsilon", 1e-5F);
  ChannelAffine affine;
  for (size_t c = 0; c < gamma.size(); ++c) {
    const double scale = gamma[c] / std::sqrt(variance[c] + epsilon);
    affine.scale.push_back(static_cast<float>(scale));
    affine.shift.push_back(static_cast<float>(beta[c] - (scale * mean[c])));
  }
  return affine;
}

std::optional<std::vector<float>> AsChannelVector(const Tensor* constant,
                                                  int rank, int64_t channels) {
  if (!constant || constant->type() != DType::kFloat32 ||
      constant->rank() > rank) {
    return std::nullopt;
  }
  if (constant->size() == 1) {
    return std::vector(channels, constant->values<float>()[0]);
  }
  const int axis = constant->rank() - (rank - 1);
  if (axis < 0 || constant->shape()[axis] != channels ||
      constant->size() != channels) {
    return std::nullopt;
  }
  return constant->ToVector<float>();
}

std::optional<FoldingLayer> FoldingLayer::Match(const GraphIndex& index,
                                                const Node& node) {
  const std::optional<Linear> linear = Linear::Of(index, node);
  if (!linear || node.Is("MatMul")) return std::nullopt;
  FoldingLayer layer(*linear);
  if (node.Input(2).empty()) return layer;
  const Tensor* bias = index.Constant(node.Input(2), DType::kFloat32);
  if (!bias || bias->shape() != Shape{layer.output_channels()}) {
    return std::nullopt;
  }
  layer.bias_ = bias->ToVector<float>();
  return layer;
}

void FoldingLayer::SetWeights(Tensor weights) {
  changed_weights_ = std::make_unique<Tensor>(std::move(weights));
  linear_.weights = changed_weights_.get();
}

void FoldingLayer::ApplyAfter(const ChannelAffine& affine) {
  if (std::ranges::any_of(affine.scale,
                          [](float scale) { return scale != 1; })) {
    SetWeights(linear_.Changed([&](int64_t output, int64_t, float weight) {
      return weight * affine.scale[output];
    }));
  }
  for (size_t c = 0; c < bias_.size(); ++c) {
    bias_[c] = (bias_[c] * affine.scale[c]) + affine.shift[c];
  }
}

void FoldingLayer::ApplyBefore(const ChannelAffine& affine) {
  std::vector<double> sums(bias_.begin(), bias_.end());
  SetWeights(linear_.Changed([&](int64_t output, int64_t input, float weight) {
    sums[output] += static_cast<double>(weight) * affine.shift[input];
    return weight * affine.scale[input];
  }));
  bias_.assign(sums.begin(), sums.end());
}

bool FoldingLayer::Store(Editor& editor, const Node& node) const {
  const Tensor bias = Tensor::Vector(bias_);
  if (!AllFinite(bias) || (changed_weights_ && !AllFinite(*changed_weights_))) {
    return false;
  }
  if (changed_weights_) {
    editor.SetInput(node, 1,
                    editor.AddConstant(absl::StrCat(node.name, "_weights"),
                                       *changed_weights_));
  }
  editor.SetInput(node, 2,
                  editor.AddConstant(absl::StrCat(node.name, "_bias"), bias));
  return true;
}

}  // namespace quantd
