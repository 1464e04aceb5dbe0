#include "engine/quantize/rules.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

namespace quantd {
namespace {

using enum Role;

constexpr auto kTargets = std::to_array<std::pair<v1::Target, Rules>>({
    // On x86, ONNX Runtime does not fuse signed activations that have several
    // readers. On Arm its fastest kernels take them.
    {v1::TARGET_X86, {.may_saturate = true}},
    {v1::TARGET_X86_VNNI, {}},
    {v1::TARGET_ARM64, {.signed_activations = true}},
    {v1::TARGET_OPENVINO,
     {.kernels = Kernels::kOpenVino,
      .conv_output = Output::kOnDemand,
      .may_saturate = true}},
    // TensorRT takes int8 tensors from nothing but Q, DQ and initializers.
    {v1::TARGET_TENSORRT,
     {.kernels = Kernels::kTensorRt,
      .conv_output = Output::kFloat,
      .signed_activations = true,
      .symmetric_only = true,
      .stores_weights = false}},
});

constexpr Rules kIntegerFormat = {.kernels = Kernels::kIntegerFormat,
                                  .matmul_output = Output::kOnDemand,
                                  .signed_activations = true,
                                  .symmetric_only = true,
                                  .stores_weights = false};

struct OperatorRoles {
  std::string_view op;
  std::array<Role, 4> roles;  // In the order of Kernels.
};

// Softmax has integer kernels too, but is left out on purpose: its input is
// where attention masks arrive, and they must never set a range. OpenVINO's
// recurrent layers take nothing but float constants.
// clang-format off
constexpr auto kRoles = std::to_array<OperatorRoles>({
    //                      ONNX Runtime OpenVINO     TensorRT   integer format
    {"Conv",              {kProduct,    kProduct,    kProduct,  kProduct}},
    {"Gemm",              {kProduct,    kProduct,    kProduct,  kProduct}},
    {"MatMul",            {kProduct,    kProduct,    kProduct,  kProduct}},
    {"ConvTranspose",     {kStorage,    kProduct,    kProduct,  kFloat}},
    {"GRU",               {kStorage,    kFloat,      kFloat,    kFloat}},
    {"LSTM",              {kStorage,    kFloat,      kFloat,    kFloat}},
    {"RNN",               {kStorage,    kFloat,      kFloat,    kFloat}},
    {"Add",               {kArithmetic, kArithmetic, kResidual, kArithmetic}},
    {"AveragePool",       {kArithmetic, kArithmetic, kFloat,    kArithmetic}},
    {"Concat",            {kArithmetic, kArithmetic, kFloat,    kArithmetic}},
    {"GlobalAveragePool", {kArithmetic, kArithmetic, kFloat,    kArithmetic}},
    {"LeakyRelu",         {kArithmetic, kFloat,      kFloat,    kFloat}},
    {"Mul",               {kArithmetic, kFloat,      kFloat,    kArithmetic}},
    {"Sigmoid",           {kArithmetic, kFloat,      kFloat,    kFloat}},
    {"Clip",              {kFloat,      kFloat,      kFloat,    kMovement}},
    {"Relu",              {kFloat,      kFloat,      kFloat,    kMovement}},
    {"DepthToSpace",      {kMovement,   kFloat,      kFloat,    kMovement}},
    {"Expand",            {kMovement,   kFloat,      kFloat,    kMovement}},
    {"Flatten",           {kMovement,   kMovement,   kFloat,    kMovement}},
    {"Gather",            {kMovement,   kFloat,      kFloat,    kMovement}},
    {"MaxPool",           {kMovement,   kMovement,   kFloat,    kMovement}},
    {"Reshape",           {kMovement,   kMovement,   kFloat,    kMovement}},
    {"Resize",            {kMovement,   kMovement,   kFloat,    kMovement}},
    {"Slice",             {kMovement,   kMovement,   kFloat,    kMovement}},
    {"Split",             {kMovement,   kMovement,   kFloat,    kMovement}},
    {"Squeeze",           {kMovement,   kMovement,   kFloat,    kMovement}},
    {"Transpose",         {kMovement,   kMovement,   kFloat,    kMovement}},
    {"Unsqueeze",         {kMovement,   kMovement,   kFloat,    kMovement}},
});
// clang-format on

}  // namespace

Role Rules::RoleOf(const Node& node) const {
  if (node.IsRuntimeOperator("Attention") ||
      node.IsRuntimeOperator("EmbedLayerNormalization")) {
    return kernels == Kernels::kOnnxRuntime ? kStorage : kFloat;
  }
  const auto found = std::ranges::find_if(
      kRoles, [&](const OperatorRoles& entry) { return node.Is(entry.op); });
  return found == kRoles.end() ? kFloat
                               : found->roles[static_cast<int>(kernels)];
}

std::vector<std::string_view> QuantizableOperators() {
  std::vector<std::string_view> ops(kRoles.size());
  std::ranges::transform(kRoles, ops.begin(), &OperatorRoles::op);
  return ops;
}

Rules RulesFor(const v1::Options& options) {
  const bool tvm = options.preset() == v1::PRESET_TVM;
  if (options.format() == v1::FORMAT_INTEGER ||
      (options.format() == v1::FORMAT_SIMULATED && tvm &&
       options.target() == v1::TARGET_X86)) {
    return kIntegerFormat;
  }
  Rules rules = std::ranges::find(kTargets, options.target(),
                                  &std::pair<v1::Target, Rules>::first)
                    ->second;
  if (tvm) rules.stores_weights = false;
  return rules;
}

}  // namespace quantd
