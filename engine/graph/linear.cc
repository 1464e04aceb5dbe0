#include "engine/graph/linear.h"

#include "engine/graph/operators.h"

namespace quantd {

std::optional<Linear> Linear::Of(const GraphIndex& index, const Node& node) {
  Linear linear{index.Constant(node.Input(1), DType::kFloat32),
                IsMatrixProduct(node)};
  if (!linear.weights || linear.weights->size() == 0) return std::nullopt;
  const Shape& shape = linear.weights->shape();
  linear.groups = node.Get<int64_t>("group", 1);
  const bool fits =
      linear.is_matrix
          ? shape.size() == 2 && node.Get<int64_t>("transA", 0) == 0 &&
                node.Get("alpha", 1.0F) == 1 && node.Get("beta", 1.0F) == 1
          : (node.Is("Conv") || node.Is("ConvTranspose")) && shape.size() > 2 &&
                linear.groups > 0 && shape[0] % linear.groups == 0;
  if (!fits) return std::nullopt;
  linear.taps = linear.weights->size() / shape[0] / shape[1];
  const bool first = node.Is("Conv") || node.Get<int64_t>("transB", 0) != 0;
  linear.outputs_first = first;
  linear.outputs = first ? shape[0] : shape[1] * linear.groups;
  linear.channels = first ? shape[1] : shape[0] / linear.groups;
  linear.output_stride = (first ? shape[1] : 1) * linear.taps;
  linear.channel_stride = (first ? 1 : shape[1]) * linear.taps;
  return linear;
}

std::optional<Linear> Linear::Match(const GraphIndex& index, const Node& node) {
  const std::optional<Linear> linear = Of(index, node);
  const bool fits = linear && !index.Constant(node.inputs[0]) &&
                    (linear->outputs_first || linear->groups == 1);
  return fits ? linear : std::nullopt;
}

}  // namespace quantd
