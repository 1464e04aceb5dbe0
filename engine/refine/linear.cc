#include "engine/refine/linear.h"

namespace quantd {

std::optional<Linear> Linear::Match(const GraphIndex& index, const Node& node) {
  Linear linear{index.Constant(node.Input(1), DType::kFloat32),
                node.Is("Gemm") || node.Is("MatMul")};
  const bool is_conv = node.Is("Conv");
  if (!linear.weights || linear.weights->size() == 0 ||
      index.Constant(node.inputs[0])) {
    return std::nullopt;
  }
  const Shape& shape = linear.weights->shape();
  linear.groups = node.Get<int64_t>("group", 1);
  const bool fits =
      linear.is_matrix
          ? shape.size() == 2 && node.Get<int64_t>("transA", 0) == 0 &&
                node.Get("alpha", 1.0F) == 1 && node.Get("beta", 1.0F) == 1
          : shape.size() > 2 &&
                ((is_conv && linear.groups > 0 &&
                  shape[0] % linear.groups == 0) ||
                 (node.Is("ConvTranspose") && linear.groups == 1));
  if (!fits) return std::nullopt;
  linear.taps = linear.weights->size() / shape[0] / shape[1];
  const bool outputs_first = is_conv || node.Get<int64_t>("transB", 0) != 0;
  linear.outputs = shape[outputs_first ? 0 : 1];
  linear.channels = shape[outputs_first ? 1 : 0];
  linear.output_stride = (outputs_first ? shape[1] : 1) * linear.taps;
  linear.channel_stride = (outputs_first ? 1 : shape[1]) * linear.taps;
  return linear;
}

}  // namespace quantd
