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

std::optional<LinearWeights> LinearWeights::Match(const GraphIndex& index,
                                                  const Node& node) {
  const bool is_gemm = node.Is("Gemm");
  const Tensor* weights = index.Constant(node.Input(1), DType::kFloat32);
  if ((!is_gemm && !node.Is("Conv") && !node.Is("ConvTranspose")) || !weights ||
      weights->rank() < 2 || weights->size() == 0 ||
      node.Get<int64_t>("transA", 0) != 0 || node.Get("alpha", 1.0F) != 1 ||
      node.Get("beta", 1.0F) != 1) {
    return std::nullopt;
  }
  LinearWeights layer;
  layer.weights_ = *weights;
  layer.groups_ = node.Get<int64_t>("group", 1);
  layer.outputs_first_ =
      is_gemm ? node.Get<int64_t>("transB", 0) != 0 : node.Is("Conv");
  if (layer.groups_ < 1 || weights->shape()[0] % layer.groups_ != 0) {
    return std::nullopt;
  }
  layer.bias_.resize(layer.groups_ * layer.Extent(layer.outputs_first_));
  if (node.Input(2).empty()) return layer;
  const Tensor* bias = index.Constant(node.Input(2), DType::kFloat32);
  if (!bias || bias->shape() != Shape{layer.output_channels()}) {
    return std::nullopt;
  }
  layer.bias_ = bias->ToVector<float>();
  return layer;
}

template <typename Visitor>
void LinearWeights::Rewrite(Visitor visit) {
  Tensor copy = Tensor::Allocate(DType::kFloat32, weights_.shape());
  std::span<float> rest = copy.mutable_values<float>();
  std::ranges::copy(weights_.values<float>(), rest.begin());
  const AxisView view(weights_.shape(), 1);
  for (int64_t first = 0; first < view.outer; ++first) {
    const int64_t group_start = first / Extent(true) * view.length;
    for (int64_t second = group_start; second < group_start + view.length;
         ++second) {
      visit(outputs_first_ ? first : second, outputs_first_ ? second : first,
            rest.first(view.inner));
      rest = rest.subspan(view.inner);
    }
  }
  weights_ = copy;
  weights_changed_ = true;
}

void LinearWeights::ApplyAfter(const ChannelAffine& affine) {
  if (std::ranges::any_of(affine.scale,
                          [](float scale) { return scale != 1; })) {
    Rewrite([&](int64_t output, int64_t, std::span<float> weights) {
      for (float& weight : weights) weight *= affine.scale[output];
    });
  }
  for (size_t c = 0; c < bias_.size(); ++c) {
    bias_[c] = (bias_[c] * affine.scale[c]) + affine.shift[c];
  }
}

void LinearWeights::ApplyBefore(const ChannelAffine& affine) {
  std::vector<double> sums(bias_.begin(), bias_.end());
  Rewrite([&](int64_t output, int64_t input, std::span<float> weights) {
    for (float& weight : weights) {
      sums[output] += static_cast<double>(weight) * affine.shift[input];
      weight *= affine.scale[input];
    }
  });
  bias_.assign(sums.begin(), sums.end());
}

bool LinearWeights::Store(Editor& editor, const Node& node) const {
  const Tensor bias = Tensor::Vector(bias_);
  if (!AllFinite(bias) || (weights_changed_ && !AllFinite(weights_))) {
    return false;
  }
  if (weights_changed_) {
    editor.SetInput(
        node, 1,
        editor.AddConstant(absl::StrCat(node.name, "_weights"), weights_));
  }
  editor.SetInput(node, 2,
                  editor.AddConstant(absl::StrCat(node.name, "_bias"), bias));
  return true;
}

}  // namespace quantd
