// Resize<axes = [k, ..., last]>(x, scales or sizes)  ->  Resize over all axes
//
// ONNX Runtime moves the transposes around integer convolutions through a
// Resize without minding `axes`, and then fails.
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

constexpr size_t kScalesInput = 2;
constexpr size_t kSizesInput = 3;

// How many axes come before the listed ones, if those are the last, in order.
std::optional<int64_t> LeadingAxes(const GraphIndex& index, const Node& node) {
  const Shape* axes = node.Find<Shape>("axes");
  const std::optional<int> rank = index.RankOf(node.inputs[0]);
  if (!axes || !rank || *rank < std::ssize(*axes)) return std::nullopt;
  const int64_t leading = *rank - std::ssize(*axes);
  for (int64_t i = 0; i < std::ssize(*axes); ++i) {
    if ((*axes)[i] != leading + i && (*axes)[i] != leading + i - *rank) {
      return std::nullopt;
    }
  }
  return leading;
}

}  // namespace

void ExpandResizeAxes(Editor& editor) {
  editor.ForEach([&](const Node& node) {
    const auto leading =
        node.Is("Resize") ? LeadingAxes(editor, node) : std::nullopt;
    // Under these two settings the other axes are not simply left as they are.
    if (!leading ||
        node.Get<std::string>("keep_aspect_ratio_policy", "stretch") !=
            "stretch" ||
        node.Get<std::string>("coordinate_transformation_mode", "") ==
            "tf_crop_and_resize") {
      return;
    }
    const auto compute = [&](Node step) {
      step.outputs = {
          editor.NewName(absl::StrCat(node.outputs[0], "_", step.op))};
      return editor.InsertBefore(node, step).outputs[0];
    };
    const size_t input =
        node.Input(kSizesInput).empty() ? kScalesInput : kSizesInput;
    const std::string unchanged =
        input == kSizesInput
            ? compute({"Shape", {node.inputs[0]}, {}, {{"end", *leading}}})
            : editor.AddConstant("ones",
                                 Tensor::Vector(std::vector(*leading, 1.0F)));
    editor.SetInput(node, input,
                    compute({"Concat",
                             {unchanged, node.Input(input)},
                             {},
                             {{"axis", int64_t{0}}}}));
    editor.Update(node, [](Node& edited) { edited.attributes.erase("axes"); });
  });
}

}  // namespace quantd
