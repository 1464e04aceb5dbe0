#include "engine/targets/target.h"

namespace quantd {

Target TensorRt() {
  return {.id = v1::TARGET_TENSORRT,
          .name = "target tensorrt",
          .operators = {{Role::kProduct,
                         OperatorSet("Conv ConvTranspose Gemm MatMul")},
                        {Role::kResidual, OperatorSet("Add")}},
          .conv_output = Output::kFloat,
          .signed_activations = true,
          .symmetric_only = true,
          .int8_only = true,
          .ladder = {Rung::kInteger, Rung::kFloat}};
}

}  // namespace quantd
