// Brings every float32 product of two matrices to the one form that ONNX
// Runtime turns into a correct integer kernel:
//
//   Gemm(A, B [, C]), alpha = beta = 1, transA = 0, C a constant vector
//
// alpha goes into a constant operand, and beta into C. What cannot be folded
// becomes a Transpose before the Gemm, or a Mul and an Add after it. A MatMul
// becomes a Gemm because the runtime would otherwise merge it with a following
// Add, and leave the result in float.
#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "engine/graph/match.h"
#include "engine/passes/channel_math.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

// `value` times a factor, folded if it is a constant.
std::string Scaled(Editor& editor, const Node& anchor, const std::string& value,
                   float factor) {
  if (factor == 1) return value;
  const std::string hint = absl::StrCat(value, "_scaled");
  const Tensor* constant = editor.Constant(value);
  if (!constant) {
    return editor.ComputeBefore(
        anchor, hint,
        {"Mul", {value, editor.AddConstant("factor", Tensor::Scalar(factor))}});
  }
  Tensor scaled = Tensor::Allocate(DType::kFloat32, constant->shape());
  std::ranges::transform(constant->values<float>(),
                         scaled.mutable_values<float>().begin(),
                         [factor](float element) { return element * factor; });
  return editor.AddConstant(hint, scaled);
}

void Normalize(Editor& editor, const Node& node) {
  const float alpha = node.Get("alpha", 1.0F);
  const float beta = node.Get("beta", 1.0F);
  const auto transposed = node.Get<int64_t>("transB", 0);
  std::vector<std::string> inputs = {node.inputs[0], node.inputs[1]};
  const Tensor* weights = editor.Constant(inputs[1]);
  if (node.Get<int64_t>("transA", 0) != 0) {
    inputs[0] =
        editor.ComputeBefore(node, absl::StrCat(inputs[0], "_transposed"),
                             {"Transpose", {inputs[0]}});
  }
  std::string& takes_alpha = inputs[weights ? 1 : 0];
  takes_alpha = Scaled(editor, node, takes_alpha, alpha);

  // With beta = 0 runtimes do not read C, even if it holds NaN.
  std::string addend = node.Input(2).empty() || beta == 0
                           ? ""
                           : Scaled(editor, node, node.Input(2), beta);
  if (weights && weights->rank() == 2) {
    const int64_t columns = weights->shape()[transposed != 0 ? 0 : 1];
    if (const auto bias =
            AsChannelVector(editor.Constant(addend), 2, columns)) {
      inputs.push_back(editor.AddConstant(absl::StrCat(node.name, "_bias"),
                                          Tensor::Vector(*bias)));
      addend.clear();
    }
  }
  editor.Fuse({}, node, {"Gemm", inputs, {}, {{"transB", transposed}}});
  if (!addend.empty()) editor.Append(node, "_product", {"Add", {addend}});
}

}  // namespace

void NormalizeGemm(Editor& editor) {
  editor.ForEach([&](const Node& node) {
    const bool of_matrices =
        node.Is("Gemm") ||
        (node.Is("MatMul") && editor.RankOf(node.inputs[0]) == 2 &&
         editor.RankOf(node.inputs[1]) == 2);
    // One that is quantized already fuses in the form that it has.
    if (of_matrices && !ReadsDequantized(editor, node) &&
        std::ranges::any_of(node.inputs, [&](const std::string& input) {
          return editor.TypeOf(input).element == DType::kFloat32;
        })) {
      Normalize(editor, node);
    }
  });
}

}  // namespace quantd
