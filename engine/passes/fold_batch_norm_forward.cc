// Conv(BatchNorm(Relu(x)), W, B), with the batch norm as a * x + b:
//
//   unpadded, or b = 0:  ->  Conv(Relu(x), W * a, B + sum(W * b))
//   padded:              ->  Conv(Relu(x) + b / a, W * a, B)
//
// The padding is zero after the shift, so at the border b must not be counted.
// A Gemm folds as an unpadded Conv does.
#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/match.h"
#include "engine/passes/channel_math.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

// b / a is huge where a is nearly 0, and would then set the range of the sum.
// It may be this many times the size of the values it is added to.
constexpr float kMaxRelativeShift = 8;

bool IsNonZero(double value) { return value != 0; }

bool MayPad(const Node& node) {
  return node.Get<std::string>("auto_pad", "").starts_with("SAME") ||
         std::ranges::any_of(node.Get<Shape>("pads", {}), IsNonZero);
}

std::optional<std::vector<float>> ShiftBeforeScale(
    const GraphIndex& index, const Node& norm, const ChannelAffine& affine) {
  const auto mean = index.Constant(norm.inputs[3])->values<float>();
  const auto variance = index.Constant(norm.inputs[4])->values<float>();
  float typical = 0;
  std::vector<float> shift;
  for (size_t c = 0; c < mean.size(); ++c) {
    typical = std::max(typical, std::abs(mean[c]) + std::sqrt(variance[c]));
    shift.push_back(affine.shift[c] == 0 ? 0
                                         : affine.shift[c] / affine.scale[c]);
  }
  const bool modest = std::ranges::all_of(shift, [&](float value) {
    return std::abs(value) <= kMaxRelativeShift * typical;
  });
  return modest ? std::optional(shift) : std::nullopt;
}

void Fold(Editor& editor, const Node& norm) {
  std::optional<ChannelAffine> affine = MatchBatchNorm(editor, norm);
  if (!affine) return;
  const Node* before = editor.Producer(norm.inputs[0]);
  const Node* next = editor.SoleConsumer(norm.outputs[0]);
  if (!before || !MatchClamp(editor, *before) || !next ||
      next->Is("ConvTranspose")) {
    return;
  }
  std::optional<FoldingLayer> layer = FoldingLayer::Match(editor, *next);
  if (!layer || layer->input_channels() != std::ssize(affine->scale)) return;

  std::optional<std::vector<float>> kept_shift;
  if (MayPad(*next) && std::ranges::any_of(affine->shift, IsNonZero)) {
    kept_shift = ShiftBeforeScale(editor, norm, *affine);
    if (!kept_shift) return;
    std::ranges::fill(affine->shift, 0);
  }
  layer->ApplyBefore(*affine);
  if (!layer->Store(editor, *next)) return;

  if (kept_shift) {
    Shape shape(layer->rank() - 1, 1);
    shape[0] = layer->input_channels();
    const std::string shift = editor.AddConstant(
        absl::StrCat(norm.name, "_shift"), Tensor::Of(shape, *kept_shift));
    const std::string shifted =
        editor.ComputeBefore(norm, absl::StrCat(norm.outputs[0], "_unscaled"),
                             {"Add", {norm.inputs[0], shift}});
    editor.SetInput(*next, 0, shifted);
  } else {
    editor.SetInput(*next, 0, norm.inputs[0]);
  }
  editor.Fuse(std::array{&norm}, *next, *next);
}

}  // namespace

void FoldBatchNormForward(Editor& editor) {
  editor.ForEach([&](const Node& node) { Fold(editor, node); });
}

}  // namespace quantd
