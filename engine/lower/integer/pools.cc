#include "engine/lower/integer/pools.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/lower/integer/products.h"

namespace quantd {
namespace {

// The bits kept below the input's step in a mean over a dynamic size.
constexpr int kFractionBits = 14;

// A pool's attributes, with their defaults.
struct Window {
  explicit Window(const Node& node)
      : kernel(node.Get<Shape>("kernel_shape", {})),
        strides(node.Get("strides", Shape(kernel.size(), 1))),
        dilations(node.Get("dilations", Shape(kernel.size(), 1))),
        pads(node.Get("pads", Shape(2 * kernel.size(), 0))),
        auto_pad(node.Get<std::string>("auto_pad", "NOTSET")) {
    if (auto_pad != "NOTSET") std::ranges::fill(pads, 0);
  }

  bool pads_to_fit() const { return auto_pad.starts_with("SAME"); }

  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads;
  std::string auto_pad;
};

std::string SizeOf(Emitter& emitter, const std::string& value, int64_t axis) {
  return emitter.Emit("Shape", {value}, {{"start", axis}, {"end", axis + 1}});
}

// The maximum along one axis, from a strided slice for each place in the
// window. `pooled` has the sizes of the result.
std::string MaxAlong(Emitter& emitter, const Window& window, size_t spatial,
                     const Integers& x, const std::string& pooled) {
  const auto axis = static_cast<int64_t>(spatial + 2);
  const int64_t stride = window.strides[spatial];
  const int64_t dilation = window.dilations[spatial];
  const int64_t extent = ((window.kernel[spatial] - 1) * dilation) + 1;
  const auto apply = [&](const char* op, const std::string& size, int64_t by) {
    return emitter.Apply(op, size, DType::kInt64, {by});
  };
  const std::string length =
      apply("Mul", SizeOf(emitter, pooled, axis), stride);

  // More than any window reaches out on either side.
  const int64_t margin = extent + stride + std::ranges::max(window.pads);
  const size_t rank = window.kernel.size() + 2;
  Shape pads(2 * rank);
  pads[axis] = pads[axis + rank] = margin;
  const std::string padded = emitter.Emit(
      "Pad",
      {x.name, emitter.List(pads), emitter.Numbers(x.type, {x.range.low})});

  std::string first = emitter.List({margin - window.pads[spatial]});
  if (window.pads_to_fit()) {
    const std::string missing = emitter.Emit(
        "Sub",
        {apply("Add", length, extent - stride), SizeOf(emitter, x.name, axis)});
    const std::string total = emitter.Emit("Max", {missing, emitter.List({0})});
    const int odd_one_first = window.auto_pad == "SAME_LOWER" ? 1 : 0;
    first = emitter.Emit(
        "Sub", {first, apply("Div", apply("Add", total, odd_one_first), 2)});
  }
  std::vector<std::string> slices;
  for (int64_t offset = 0; offset < extent; offset += dilation) {
    const std::string start = apply("Add", first, offset);
    slices.push_back(emitter.Emit(
        "Slice", {padded, start, emitter.Emit("Add", {start, length}),
                  emitter.List({axis}), emitter.List({stride})}));
  }
  return emitter.Emit("Max", slices);
}

// Sums each window of [N, 1, C, spatial...] by a convolution with ones. With
// the channels as one more spatial axis, their number need not be known.
absl::StatusOr<Integers> SumWindows(Emitter& emitter, Window window,
                                    const Integers& x) {
  window.pads.insert(window.pads.begin() + std::ssize(window.kernel), 0);
  window.pads.insert(window.pads.begin(), 0);
  window.strides.insert(window.strides.begin(), 1);
  Attributes attributes = {{"strides", window.strides}};
  if (window.pads_to_fit()) {
    attributes["auto_pad"] = window.auto_pad;
  } else {
    attributes["pads"] = window.pads;
  }
  Shape shape = window.kernel;
  shape.insert(shape.begin(), 3, 1);
  const int64_t count = ElementCount(shape);
  const Factor ones =
      FactorOf(emitter, Tensor::Of(shape, std::vector<int32_t>(count, 1)),
               AxisView(Shape{count}, 0), "ones");
  return SumProducts(emitter, "ConvInteger", attributes, FactorOf(emitter, x),
                     ones);
}

}  // namespace

Integers MaxPool(Emitter& emitter, const Node& node, Integers x) {
  if (x.range.magnitude() <= INT8_MAX) {
    x = emitter.Cast(std::move(x), DType::kInt8);
    x.name = emitter.Emit("MaxPool", {x.name}, node.attributes);
    return x;
  }
  // ONNX pools no wider integers. A pool of zeros tells the sizes.
  const std::string zeros = emitter.Emit(
      "Expand",
      {emitter.Numbers(DType::kInt8, {0}), emitter.Emit("Shape", {x.name})});
  const std::string pooled = emitter.Emit("MaxPool", {zeros}, node.attributes);
  const Window window(node);
  x = emitter.Cast(std::move(x), DType::kInt32);
  for (size_t spatial = 0; spatial < window.kernel.size(); ++spatial) {
    x.name = MaxAlong(emitter, window, spatial, x, pooled);
  }
  return x;
}

absl::StatusOr<Integers> AveragePool(Emitter& emitter, const Node& node,
                                     Integers x, int64_t refinement) {
  const Window window(node);
  const std::string new_axis = emitter.List({1});
  x.name = emitter.Emit("Unsqueeze", {x.name, new_axis});
  ASSIGN_OR_RETURN(Integers sum, SumWindows(emitter, window, x));
  sum = emitter.Cast(
      sum, Widened(sum.type, Interval::Within(sum.range.high * refinement)));
  sum.name = emitter.Apply("Mul", sum.name, sum.type, {refinement});

  std::string counts;
  if (node.Get<int64_t>("count_include_pad", 0) != 0 ||
      (!window.pads_to_fit() && std::ranges::max(window.pads) == 0)) {
    counts = emitter.Numbers(sum.type, {ElementCount(window.kernel)});
  } else {
    const std::string image = emitter.Emit(
        "Expand", {emitter.Numbers(DType::kInt32, {1}),
                   emitter.Emit("Shape", {x.name}, {{"start", int64_t{3}}})});
    const Integers ones{
        emitter.Emit("Unsqueeze", {image, emitter.List({0, 1, 2})}),
        DType::kInt32,
        {1, 1}};
    ASSIGN_OR_RETURN(const Integers inside, SumWindows(emitter, window, ones));
    counts = emitter.Cast(inside, sum.type).name;
  }
  x.name = emitter.Emit("Squeeze",
                        {emitter.Emit("Div", {sum.name, counts}), new_axis});
  x.type = sum.type;
  x.range = {std::min<int64_t>(x.range.low, 0) * refinement,
             std::max<int64_t>(x.range.high, 0) * refinement};
  x.scales[0] /= static_cast<float>(refinement);
  return x;
}

Integers GlobalAveragePool(Emitter& emitter, const std::optional<Shape>& shape,
                           Integers x) {
  constexpr DType kWide = DType::kInt64;
  std::string axes;
  int64_t count = 0;  // If it is known.
  if (shape && shape->size() > 2) {
    const auto sizes = std::span(*shape).subspan(2);
    if (std::ranges::min(sizes) > 0) count = ElementCount(sizes);
    Shape listed(sizes.size());
    std::iota(listed.begin(), listed.end(), 2);
    axes = emitter.List(listed);
  } else {
    axes = emitter.Emit(
        "Range", {emitter.Numbers(kWide, {2}),
                  emitter.Emit("Size", {emitter.Emit("Shape", {x.name})}),
                  emitter.Numbers(kWide, {1})});
  }
  const int64_t factor = count > 0 ? count : int64_t{1} << kFractionBits;
  x.range = {x.range.low * factor, x.range.high * factor};
  x.scales[0] /= static_cast<float>(factor);
  const DType type = count > 0 ? Widened(DType::kInt32, x.range) : kWide;
  x = emitter.Cast(std::move(x), type);
  const std::string sum = emitter.Emit("ReduceSum", {x.name, axes});
  if (count > 0) {
    x.name = sum;
    return x;
  }
  const std::string size = emitter.Emit(
      "ReduceProd", {emitter.Emit("Shape", {x.name}, {{"start", int64_t{2}}})});
  x.name =
      emitter.Emit("Div", {emitter.Apply("Mul", sum, kWide, {factor}), size});
  return emitter.Cast(std::move(x), DType::kInt32);
}

}  // namespace quantd
