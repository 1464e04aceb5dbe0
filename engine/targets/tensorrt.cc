#include "engine/graph/linear.h"
#include "engine/targets/target.h"

namespace quantd {
namespace {

constexpr int64_t kFloat8Channels = 16;
constexpr int64_t kMostFloat8Taps = 32;

std::string_view LacksTensorRtKernel(const GraphIndex& index, const Node& node,
                                     DType input_type, uint32_t block_size) {
  const std::optional<Linear> linear = Linear::Of(index, node);
  if (block_size > 0) {
    return linear && linear->is_matrix && linear->channels % block_size == 0
               ? ""
               : "TensorRT has int4 only for matrices of whole blocks";
  }
  if (input_type != DType::kFloat8) return "";
  if (node.Is("ConvTranspose")) return "TensorRT has no float8 kernel for it";
  if (!linear || linear->is_matrix) return "";
  return linear->groups == 1 && linear->channels > kFloat8Channels &&
                 linear->outputs > kFloat8Channels &&
                 linear->channels % kFloat8Channels == 0 &&
                 linear->outputs % kFloat8Channels == 0 &&
                 linear->taps <= kMostFloat8Taps
             ? ""
             : "TensorRT's float8 convolutions need one group, channels in "
               "multiples of 16 from 32 up, and a window of at most 32 weights";
}

}  // namespace

Target TensorRt() {
  return {.id = v1::TARGET_TENSORRT,
          .name = "target tensorrt",
          .runtime = "TensorRT",
          .operators = {{Role::kProduct,
                         OperatorSet("Conv ConvTranspose Gemm MatMul")},
                        {Role::kResidual, OperatorSet("Add")}},
          .lacks_kernel = LacksTensorRtKernel,
          .conv_output = Output::kFloat,
          .signed_activations = true,
          .symmetric_only = true,
          .input_types = {DType::kInt8, DType::kFloat8},
          .weight_types = {DType::kInt8, DType::kFloat8},
          .int4_blocks = {64, 128},
          .has_half_scales = true,
          .ladder = {Rung::kInteger, Rung::kFloat}};
}

}  // namespace quantd
