#include "engine/targets/target.h"

namespace quantd {
namespace {

// OpenVINO moves a DQ down past a pool, and then pads the integers with 0
// whatever their zero point. Past a DepthToSpace it may not compile at all.
bool GoesWrongOnIntegers(const Node& node) {
  if (node.Is("DepthToSpace")) return true;
  return node.Is("AveragePool") &&
         (std::ranges::any_of(node.Get("pads", Shape()), std::identity()) ||
          node.Get<std::string>("auto_pad", "").starts_with("SAME") ||
          node.Get<int64_t>("ceil_mode", 0) != 0);
}

}  // namespace

Target OpenVino() {
  return {
      .id = v1::TARGET_OPENVINO,
      .name = "target openvino",
      .runtime = "OpenVINO",
      // Its recurrent layers take nothing but float constants.
      .operators = {{Role::kProduct,
                     OperatorSet("Conv ConvTranspose Gemm MatMul")},
                    {Role::kArithmetic,
                     OperatorSet("Add AveragePool Concat GlobalAveragePool")},
                    {Role::kMovement,
                     OperatorSet("Flatten MaxPool Reshape Resize Slice Split "
                                 "Squeeze Transpose Unsqueeze")}},
      .hazard =
          Hazard{.is_at = GoesWrongOnIntegers,
                 .passes = [](const Node&,
                              Role role) { return role != Role::kProduct; },
                 .reason = "OpenVINO would get its integers wrong in a padded "
                           "average or a DepthToSpace"},
      .conv_output = Output::kOnDemand,
      .may_saturate = true};
}

}  // namespace quantd
