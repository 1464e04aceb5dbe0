#include "engine/runtime/conv_geometry.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"

namespace quantd {

absl::StatusOr<Geometry> GeometryOf(const Node& node, const Shape& input,
                                    const Shape& weights) {
  const int64_t groups = node.Get<int64_t>("group", 1);
  if (input.size() != weights.size() || groups < 1 ||
      input[1] != weights[1] * groups || weights[0] % groups != 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "weights of shape ", ShapeText(weights), " in ", groups,
        " groups do not fit an input of shape ", ShapeText(input)));
  }
  const size_t axes = input.size() - 2;
  const auto dilations = node.Get("dilations", Shape(axes, 1));
  const auto pads = node.Get("pads", Shape(2 * axes, 0));
  const auto auto_pad = node.Get<std::string>("auto_pad", "NOTSET");
  Geometry geometry{.strides = node.Get("strides", Shape(axes, 1)),
                    .output = {input[0], weights[0]}};
  if (geometry.strides.size() != axes || dilations.size() != axes ||
      pads.size() != 2 * axes || std::ranges::min(geometry.strides) < 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "its strides, dilations or pads do not fit ", axes, " spatial axes"));
  }
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t size = input[axis + 2];
    const int64_t stride = geometry.strides[axis];
    const int64_t extent = ((weights[axis + 2] - 1) * dilations[axis]) + 1;
    int64_t before = auto_pad == "VALID" ? 0 : pads[axis];
    int64_t after = auto_pad == "VALID" ? 0 : pads[axis + axes];
    if (auto_pad.starts_with("SAME")) {
      const int64_t total =
          std::max<int64_t>(0, ((size - 1) / stride * stride) + extent - size);
      before = auto_pad == "SAME_UPPER" ? total / 2 : total - (total / 2);
      after = total - before;
    }
    if (size + before + after < extent) {
      return absl::InvalidArgumentError(
          absl::StrCat("an input of shape ", ShapeText(input),
                       " is smaller than its kernel, ", ShapeText(weights)));
    }
    geometry.gaps.push_back(dilations[axis] - 1);
    geometry.pads_before.push_back(before);
    geometry.pads_after.push_back(after);
    geometry.output.push_back(((size + before + after - extent) / stride) + 1);
  }
  return geometry;
}

bool HasDisputedPadding(const Node& node, std::span<const int64_t> window) {
  if (!node.Get<std::string>("auto_pad", "").starts_with("SAME")) return false;
  const auto strides = node.Get("strides", Shape());
  const auto dilations = node.Get("dilations", Shape(window.size(), 1));
  for (size_t axis = 0;
       axis < std::min({window.size(), strides.size(), dilations.size()});
       ++axis) {
    // One element to spare is dropped at the end by all of them.
    if (strides[axis] > ((window[axis] - 1) * dilations[axis]) + 2) return true;
  }
  return false;
}

bool IsDepthwise(const Node& node, const Shape& weights) {
  const auto groups = node.Get<int64_t>("group", 1);
  return node.Is("Conv") && groups > 1 && weights[0] == groups &&
         weights[1] == 1;
}

}  // namespace quantd
