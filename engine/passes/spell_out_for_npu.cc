// Operators that the NPU takes but gets wrong, in forms that it gets right.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/graph/match.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

// Has `node` hold `input` within the bounds, by a Max and then a Min.
void BoundBy(const Node& node, std::string input, Bounds bounds,
             Editor& editor) {
  constexpr float kNoBound = std::numeric_limits<float>::max();
  const auto bounded = [&](const char* op, float bound) {
    return Node{op,
                {input, editor.AddConstant(absl::StrCat(node.name, "_bound"),
                                           Tensor::Scalar(bound))}};
  };
  if (bounds.high >= kNoBound) {
    return editor.Fuse({}, node, bounded("Max", bounds.low));
  }
  if (bounds.low > -kNoBound) {
    Node first = bounded("Max", bounds.low);
    first.origins = node.origins;
    input = editor.ComputeBefore(node, absl::StrCat(node.name, "_raised"),
                                 std::move(first));
    editor.Declare(input, editor.TypeOf(node.outputs[0]));
  }
  editor.Fuse({}, node, bounded("Min", bounds.high));
}

// It leaves a Clip to the grid of its output, and every grid holds zero.
void SpellOutClip(const Node& clip, Editor& editor) {
  const std::optional<Bounds> bounds = MatchClamp(editor, clip);
  if (bounds && (bounds->low > 0 || bounds->high < 0)) {
    BoundBy(clip, clip.inputs[0], *bounds, editor);
  }
}

// It takes a Max after a Min for a Clip, though not the other order.
void PutMaxBeforeMin(const Node& max, Editor& editor) {
  const auto low = MatchScalarOperation(editor, max);
  const Node* min =
      low ? PrivateProducer(editor, low->operand, "Min") : nullptr;
  const auto high = min ? MatchScalarOperation(editor, *min) : std::nullopt;
  if (!high || low->scalar > high->scalar) return;
  BoundBy(max, high->operand, {low->scalar, high->scalar}, editor);
  editor.Remove(*min);
}

// With fixed shapes, a last window that hangs over is just padding.
void CeilModeToPads(const Node& pool, Editor& editor) {
  const Shape kernel = pool.Get("kernel_shape", Shape());
  const Shape strides = pool.Get("strides", Shape(kernel.size(), 1));
  Shape pads = pool.Get("pads", Shape(2 * kernel.size()));
  const std::optional<Shape> from = editor.TypeOf(pool.inputs[0]).shape;
  const std::optional<Shape> to = editor.TypeOf(pool.outputs[0]).shape;
  const bool counts_pads = pool.Get<int64_t>("count_include_pad", 0) != 0 &&
                           std::ranges::any_of(pads, std::identity());
  if (pool.Get<int64_t>("ceil_mode", 0) == 0 || counts_pads || !from || !to ||
      std::ranges::count(*from, -1) > 0 ||
      pool.Get("dilations", Shape(kernel.size(), 1)) !=
          Shape(kernel.size(), 1) ||
      pool.Get<std::string>("auto_pad", "NOTSET") != "NOTSET") {
    return;
  }
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t reach =
        (((*to)[axis + 2] - 1) * strides[axis]) + kernel[axis];
    pads[kernel.size() + axis] =
        std::max<int64_t>(0, reach - (*from)[axis + 2] - pads[axis]);
  }
  editor.Update(pool, [&](Node& node) {
    node.attributes["pads"] = pads;
    node.attributes.erase("ceil_mode");
    node.attributes.erase("count_include_pad");
  });
}

}  // namespace

void SpellOutForNpu(Editor& editor) {
  editor.ForEach([&](const Node& node) {
    if (node.Is("Clip") &&
        editor.TypeOf(node.outputs[0]).element == DType::kFloat32) {
      SpellOutClip(node, editor);
    } else if (node.Is("Max")) {
      PutMaxBeforeMin(node, editor);
    } else if (node.Is("AveragePool")) {
      CeilModeToPads(node, editor);
    }
  });
}

}  // namespace quantd
