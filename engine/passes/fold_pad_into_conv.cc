// Conv(Pad(x))  ->  Conv(x) with more padding
//
// The Pad adds zeros, on spatial axes only, and the Conv's padding is explicit.
#include <algorithm>
#include <array>
#include <string>

#include "engine/graph/match.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

bool PadsWithZeros(const GraphIndex& index, const Node& pad) {
  const Tensor* fill = index.Constant(pad.Input(2), DType::kFloat32);
  return pad.Get<std::string>("mode", "constant") == "constant" &&
         pad.Input(3).empty() &&
         (pad.Input(2).empty() ||
          (fill && fill->ToVector<float>() == std::vector{0.0F}));
}

}  // namespace

void FoldPadIntoConv(Editor& editor) {
  editor.ForEach([&](const Node& conv) {
    const Node* pad = conv.Is("Conv")
                          ? PrivateProducer(editor, conv.inputs[0], "Pad")
                          : nullptr;
    const Tensor* amounts =
        pad ? editor.Constant(pad->Input(1), DType::kInt64) : nullptr;
    const auto auto_pad = conv.Get<std::string>("auto_pad", "NOTSET");
    if (!amounts || amounts->size() < 6 || !PadsWithZeros(editor, *pad) ||
        conv.inputs[1] == conv.inputs[0] || auto_pad.starts_with("SAME")) {
      return;
    }
    const auto added = amounts->values<int64_t>();
    const size_t rank = added.size() / 2;
    Shape pads(added.size() - 4, 0);
    if (auto_pad != "VALID") pads = conv.Get("pads", pads);
    if (pads.size() != 2 * (rank - 2) || std::ranges::min(added) < 0 ||
        std::max({added[0], added[1], added[rank], added[rank + 1]}) > 0) {
      return;
    }
    for (size_t axis = 0; axis < rank - 2; ++axis) {
      pads[axis] += added[axis + 2];
      pads[axis + rank - 2] += added[axis + rank + 2];
    }
    Node padded = conv;
    padded.inputs[0] = pad->inputs[0];
    padded.attributes.erase("auto_pad");
    padded.attributes["pads"] = pads;
    editor.Fuse(std::array{pad}, conv, padded);
  });
}

}  // namespace quantd
