// ONNX Runtime's QNN provider with its HTP backend: the NPU of Qualcomm's
// chips.
#include <algorithm>

#include "engine/targets/target.h"

namespace quantd {
namespace {

constexpr size_t kMostAxes = 5;

std::optional<Bounds> FixedRangeOnNpu(const Node& node) {
  // The provider leaves a HardSigmoid's clamp to its output's grid.
  if (node.Is("Sigmoid") || node.Is("Softmax") || node.Is("HardSigmoid")) {
    return Bounds{0, 1};
  }
  if (node.Is("Tanh")) return Bounds{-1, 1};
  return std::nullopt;
}

const std::map<Role, OperatorSet>& RoundedOnNpu() {
  static const auto& operators = *new std::map<Role, OperatorSet>{
      {Role::kProduct, OperatorSet("Conv ConvTranspose Gemm MatMul")},
      {Role::kArithmetic,
       OperatorSet(
           "Abs Add Atan AveragePool Clip Concat Cos Div Elu Exp Gelu "
           "GlobalAveragePool HardSigmoid HardSwish InstanceNormalization "
           "LayerNormalization LeakyRelu LogSoftmax LpNormalization Max Min "
           "Mish Mul "
           "Neg PRelu Pad Pow Reciprocal ReduceL2 ReduceMean ReduceSum Relu "
           "Resize "
           "Selu Sigmoid Sin Softmax Softplus Sqrt Sub Tanh Where")},
      {Role::kMovement,
       OperatorSet("DepthToSpace Expand Flatten Gather GlobalMaxPool MaxPool "
                   "ReduceMax ReduceMin Reshape Slice SpaceToDepth Split "
                   "Squeeze Tile Transpose Unsqueeze")}};
  return operators;
}

std::string_view FallsBackFromNpu(const GraphIndex& index, const Node& node) {
  // The rest of the provider's list. It computes their floats in float16. Its
  // Log of 16 bits is wrong for some grids.
  static const auto& others = *new OperatorSet(
      "And ArgMax ArgMin Asin BatchNormalization Cast Ceil CumSum "
      "DequantizeLinear Einsum Equal Floor GatherElements GatherND Greater "
      "GreaterOrEqual GRU Shape Size GridSample GroupNormalization Identity "
      "IsNaN LRN LSTM "
      "Less LessOrEqual Log Mean Not Or QuantizeLinear RMSNormalization "
      "RoiAlign RotaryEmbedding Round ScatterElements ScatterND Sign Tan "
      "ThresholdedRelu TopK");
  if (!node.subgraphs.empty()) return "the NPU has no control flow";
  if (!others.Has(node) &&
      std::ranges::none_of(RoundedOnNpu(), [&](const auto& role) {
        return role.second.Has(node);
      })) {
    return "the provider is not known to run this operator";
  }
  const Shape dilations = node.Get("dilations", Shape());
  if (node.op.ends_with("Pool") &&
      std::ranges::any_of(dilations, [](int64_t gap) { return gap != 1; })) {
    return "the NPU has no dilated pool";
  }
  if (const Tensor* gains = index.Constant(node.Input(1));
      node.Is("LayerNormalization") && gains &&
      (gains->rank() != 1 || gains->size() == 1)) {
    return "the NPU needs a normalization's scale as a vector";
  }
  for (const auto* values : {&node.inputs, &node.outputs}) {
    for (const std::string& value : *values) {
      if (value.empty() || index.Constant(value)) continue;
      const auto [element, shape, container] = index.TypeOf(value);
      if (!shape || std::ranges::count(*shape, -1) > 0) {
        return "the shape of one of its tensors depends on the data";
      }
      if (shape->size() > kMostAxes) return "a tensor has over 5 axes";
      if (element == DType::kString || element == DType::kFloat64) {
        return "the NPU has no strings and no float64";
      }
    }
  }
  return "";
}

}  // namespace

Target Qnn() {
  return {.id = v1::TARGET_QNN,
          .name = "target qnn",
          .runtime = "The QNN provider",
          .operators = RoundedOnNpu(),
          .falls_back = FallsBackFromNpu,
          .needs_fixed_shapes = true,
          .matmul_output = Output::kRounded,
          .rounds_everything = true,
          .fixed_range = FixedRangeOnNpu,
          .input_types = {DType::kUint8, DType::kUint16},
          .weight_types = {DType::kInt8, DType::kUint8},
          .ladder = {Rung::kInteger, Rung::kWideActivations, Rung::kFloat},
          .rounds_biases = true,
          .costs = {.integer_multiplication = 0.25}};
}

}  // namespace quantd
