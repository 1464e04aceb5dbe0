#include "engine/graph/operators.h"

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace quantd {

OperatorSet::OperatorSet(std::string_view names)
    : names_(absl::StrSplit(names, ' ')) {}

bool OperatorSet::Has(const Node& node) const {
  if (node.domain.empty()) return node.IsOneOf(names_);
  return std::ranges::count(names_, node.domain + "." + node.op) > 0;
}

bool Has(const Node& node, Trait trait) {
  using enum Trait;
  using Set = OperatorSet;
  static const auto& table = *new std::map<Trait, Set>{
      {kProduct, Set("Conv Gemm MatMul")},
      {kMovesElements, Set("DepthToSpace Expand Flatten Gather MaxPool Reshape "
                           "Resize Slice Split Squeeze Transpose Unsqueeze")},
      {kChannelsFirst,
       Set("AveragePool BatchNormalization Conv ConvInteger ConvTranspose "
           "DepthToSpace GlobalAveragePool GlobalMaxPool InstanceNormalization "
           "LRN MaxPool QLinearConv SpaceToDepth")},
      {kRowsOfFeatures, Set("Flatten Gemm MatMul MatMulInteger QLinearMatMul")},
      {kKeepsAxes,
       Set("Abs Add Cast Clip Concat DequantizeLinear Div Dropout Elu Erf Exp "
           "Gelu HardSigmoid HardSwish Identity LayerNormalization LeakyRelu "
           "Log LogSoftmax Max Min Mul Neg PRelu Pad Pow QuantizeLinear Relu "
           "Resize Round Sigmoid Slice Softmax Softplus Split Sqrt Sub Sum "
           "Tanh")},
      {kKeepsClasses,
       Set("Abs Add AveragePool BatchNormalization Cast Clip DequantizeLinear "
           "Div Dropout Elu Exp Gelu HardSigmoid HardSwish Identity LeakyRelu "
           "Log MaxPool Mul Neg PRelu Pad QuantizeLinear Relu Resize Sigmoid "
           "Slice Softplus Sub Sum Tanh")},
      {kBroadcasts,
       Set("Abs Add Div Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Max Min "
           "Mul Neg PRelu Relu Sigmoid Sqrt Sub Sum Tanh")},
      {kCarriesMask,
       Set("Add Cast DepthToSpace Div Expand Flatten Gather Max MaxPool Mul "
           "Reshape Resize Slice Split Squeeze Sub Transpose Unsqueeze Where")},
      {kTakesScalars, Set("Clip DequantizeLinear QuantizeLinear")},
  };
  return table.at(trait).Has(node);
}

bool DrawsRandomNumbers(const Node& node) {
  return node.op.starts_with("Random") || node.Is("Bernoulli") ||
         node.Is("Multinomial") ||
         (node.Is("Dropout") && !node.Input(2).empty());
}

bool IsIntegerKernel(const Node& node) {
  return node.op.starts_with("QLinear") || node.op == "QGemm" ||
         absl::StrContains(node.op, "Integer") ||
         node.op == "DynamicQuantizeMatMul";
}

}  // namespace quantd
