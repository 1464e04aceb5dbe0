// Conv(x, W, B) * a + b  ->  Conv(x, W * a, B * a + b)
//
// Likewise for ConvTranspose and Gemm. `a` and `b` have one value for each
// output channel, and come from a batch norm or from Add, Sub, Mul or Div by a
// constant. Nothing else may read the layer's output.
#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "engine/graph/match.h"
#include "engine/passes/channel_math.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

// The shift of an attention mask. As a bias it would set the layer's range.
constexpr float kMaskShift = -1e4F;

std::optional<ChannelAffine> MatchAffine(const GraphIndex& index,
                                         const Node& node, const std::string& x,
                                         const FoldingLayer& layer) {
  const int64_t channels = layer.output_channels();
  if (auto affine = MatchBatchNorm(index, node)) {
    return std::ssize(affine->scale) == channels ? affine : std::nullopt;
  }
  const bool commutes = node.Is("Add") || node.Is("Mul");
  if (!commutes &&
      ((!node.Is("Sub") && !node.Is("Div")) || node.inputs[0] != x)) {
    return std::nullopt;
  }
  auto values = AsChannelVector(index.Constant(OtherInput(node, x)),
                                layer.rank(), channels);
  if (!values) return std::nullopt;
  for (float& value : *values) {
    if (node.Is("Sub")) value = -value;
    if (node.Is("Div")) value = 1 / value;
  }
  if (node.Is("Mul") || node.Is("Div")) {
    return ChannelAffine{*values, std::vector(channels, 0.0F)};
  }
  if (std::ranges::min(*values) <= kMaskShift) return std::nullopt;
  return ChannelAffine{std::vector(channels, 1.0F), *values};
}

}  // namespace

void FoldAffineBackward(Editor& editor) {
  editor.ForEach([&](const Node& node) {
    std::optional<FoldingLayer> layer = FoldingLayer::Match(editor, node);
    if (!layer || ReadsDequantized(editor, node)) return;
    std::vector<const Node*> folded;
    std::string value = node.outputs[0];
    while (const Node* next = editor.SoleConsumer(value)) {
      const auto affine = MatchAffine(editor, *next, value, *layer);
      if (!affine) break;
      layer->ApplyAfter(*affine);
      folded.push_back(next);
      value = next->outputs[0];
    }
    if (folded.empty() || !layer->Store(editor, node)) return;
    for (const Node* next : folded) editor.Absorb(node, *next);
  });
}

}  // namespace quantd
