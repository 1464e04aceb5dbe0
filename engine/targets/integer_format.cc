// TVM's rules, which the option `format` chooses, and not `target`.
#include "engine/targets/target.h"

namespace quantd {
namespace {

bool CarriesMask(const Node& node, Role) {
  return Has(node, Trait::kCarriesMask);
}

}  // namespace

Target IntegerFormat() {
  return {
      .id = v1::TARGET_UNSPECIFIED,
      .name = "the integer format (or its simulation)",
      .operators =
          {{Role::kProduct, OperatorSet("Conv Gemm MatMul")},
           {Role::kArithmetic,
            OperatorSet("Add AveragePool Concat GlobalAveragePool Mul")},
           {Role::kMovement,
            OperatorSet(
                "Clip DepthToSpace Expand Flatten Gather MaxPool Relu Reshape "
                "Resize Slice Split Squeeze Transpose Unsqueeze")}},
      .hazard =
          Hazard{.is_at = [](const Node& node) { return node.Is("Softmax"); },
                 .passes = CarriesMask,
                 .op = "Add",
                 .reason = "it may add an attention mask, whose range is too "
                           "wide for integers"},
      .matmul_output = Output::kOnDemand,
      .stays_in_integers = true,
      .signed_activations = true,
      .symmetric_only = true,
      .ladder = {Rung::kInteger, Rung::kFloat},
      .rounds_biases = true};
}

}  // namespace quantd
