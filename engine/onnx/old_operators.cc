#include "engine/onnx/old_operators.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/base/invalid.h"
#include "engine/onnx/nodes.h"
#include "onnx/defs/attr_proto_util.h"

namespace quantd {
namespace {

constexpr auto kRetired = std::to_array<std::string_view>(
    {"Crop", "DynamicSlice", "ParametricSoftplus", "Scale", "ScaledTanh"});

// Marks the graph around a Scan that has been rewritten already.
constexpr std::string_view kBatchGraphName = "#batch";

// A float32 constant, cast to the type of `like`.
std::string AddConstantLike(onnx::GraphProto& graph, const std::string& name,
                            const Tensor& value, const std::string& like) {
  return AddNode(graph, "CastLike",
                 {AddConstant(graph, name + "#float32", value), like}, name)
      .output(0);
}

float FloatOr(const onnx::NodeProto& node, std::string_view name,
              float fallback) {
  const onnx::AttributeProto* attribute = FindAttribute(node, name);
  return attribute ? attribute->f() : fallback;
}

// ImageScaler and Affine left ONNX with opset 10.
void AddScaleAndShift(const onnx::NodeProto& node, float scale,
                      const Tensor& shift, onnx::GraphProto& graph) {
  const std::string& x = node.input(0);
  const std::string& y = node.output(0);
  AddNode(graph, "Mul",
          {x, AddConstantLike(graph, y + "#scale", Tensor::Scalar(scale), x)},
          y + "#scaled");
  AddNode(graph, "Add",
          {y + "#scaled", AddConstantLike(graph, y + "#shift", shift, x)}, y)
      .set_name(node.name());
}

// The first Resize took the pixel after on an axis that shrinks, and the pixel
// before on one that grows. Prepare removes whichever half does nothing.
void AddNearestResize(const onnx::NodeProto& node, onnx::GraphProto& graph) {
  const std::string& y = node.output(0);
  const std::string one =
      AddConstantLike(graph, y + "#one", Tensor::Scalar(1.0F), node.input(1));
  AddNode(graph, "Min", {node.input(1), one}, y + "#down");
  AddNode(graph, "Max", {node.input(1), one}, y + "#up");
  onnx::NodeProto& shrink =
      AddNode(graph, "Resize", {node.input(0), "", y + "#down"}, y + "#shrunk");
  KeepOldSampling(shrink);
  SetAttribute(shrink,
               onnx::MakeAttribute("nearest_mode", std::string("ceil")));
  onnx::NodeProto& grow =
      AddNode(graph, "Resize", {y + "#shrunk", "", y + "#up"}, y);
  KeepOldSampling(grow);
  grow.set_name(node.name());
}

// Before opset 13, Hardmax worked on all axes from `axis` on, as one.
void AddFlatHardmax(const onnx::NodeProto& node, onnx::GraphProto& graph) {
  const std::string& y = node.output(0);
  AddNode(graph, "Shape", {node.input(0)}, y + "#shape");
  *AddNode(graph, "Flatten", {node.input(0)}, y + "#rows").mutable_attribute() =
      node.attribute();
  AddNode(graph, "Hardmax", {y + "#rows"}, y + "#flat").set_name(node.name());
  AddNode(graph, "Reshape", {y + "#flat", y + "#shape"}, y);
}

// With spatial = 0, a batch norm had parameters for each element of a sample.
void AddElementwiseBatchNorm(const onnx::NodeProto& node,
                             onnx::GraphProto& graph) {
  const std::string& y = node.output(0);
  AddConstantLike(graph, y + "#epsilon",
                  Tensor::Scalar(FloatOr(node, "epsilon", 1e-5F)),
                  node.input(4));
  AddNode(graph, "Add", {node.input(4), y + "#epsilon"}, y + "#variance");
  AddNode(graph, "Sqrt", {y + "#variance"}, y + "#deviation");
  AddNode(graph, "Div", {node.input(1), y + "#deviation"}, y + "#gain");
  AddNode(graph, "Sub", {node.input(0), node.input(3)}, y + "#centred");
  AddNode(graph, "Mul", {y + "#centred", y + "#gain"}, y + "#scaled");
  AddNode(graph, "Add", {y + "#scaled", node.input(2)}, y)
      .set_name(node.name());
}

// Before opset 21, GroupNormalization had one scale and one bias for each
// group. Since then it has them for each channel.
void AddGroupNormByChannel(onnx::NodeProto node, int64_t groups,
                           onnx::GraphProto& graph) {
  const std::string y = node.output(0);
  const auto list = [&](const char* name, const Shape& values) {
    return AddConstant(graph, y + name, Tensor::Vector(values));
  };
  AddNode(graph, "Shape", {node.input(0)}, y + "#shape");
  AddNode(graph, "Gather", {y + "#shape", list("#axis", {1})}, y + "#channels");
  AddNode(graph, "Div", {y + "#channels", list("#groups", {groups})},
          y + "#members");
  const std::string column = list("#column", {-1, 1});
  const std::string row = list("#row", {-1});
  for (const int position : {1, 2}) {
    const std::string name = absl::StrCat(y, "#by_channel", position);
    AddNode(graph, "Reshape", {node.input(position), column}, name + "#groups");
    AddNode(graph, "Expand", {name + "#groups", y + "#members"}, name + "#all");
    AddNode(graph, "Reshape", {name + "#all", row}, name);
    node.set_input(position, name);
  }
  *graph.add_node() = std::move(node);
}

// In opset 8 every input and output of Scan had a batch axis in front. That is
// a Scan over the batch, around a Scan as it has been since.
void AddNestedScan(const onnx::NodeProto& node, onnx::GraphProto& graph) {
  onnx::NodeProto& outer = *graph.add_node() = node;
  outer.mutable_input()->DeleteSubrange(0, 1);
  onnx::GraphProto body;
  body.set_name(kBatchGraphName);
  onnx::NodeProto& inner = *body.add_node();
  inner.set_op_type("Scan");
  inner.mutable_attribute()->Swap(outer.mutable_attribute());
  for (onnx::AttributeProto& attribute : *inner.mutable_attribute()) {
    if (attribute.name() == "directions") {
      attribute.set_name("scan_input_directions");
    }
  }
  for (int i = 0; i < outer.input_size(); ++i) {
    inner.add_input(absl::StrCat(node.output(0), "#in", i));
    body.add_input()->set_name(inner.input(i));
  }
  for (int i = 0; i < outer.output_size(); ++i) {
    inner.add_output(absl::StrCat(node.output(0), "#out", i));
    body.add_output()->set_name(inner.output(i));
  }
  SetAttribute(outer, onnx::MakeAttribute("num_scan_inputs",
                                          int64_t{outer.input_size()}));
  SetAttribute(outer, onnx::MakeAttribute("body", std::move(body)));
}

}  // namespace

absl::StatusOr<bool> RewriteOldOperator(const onnx::NodeProto& node,
                                        int64_t opset,
                                        onnx::GraphProto& graph) {
  const auto is = [&](std::string_view op) {
    return node.domain().empty() && node.op_type() == op;
  };
  const onnx::AttributeProto* spatial = FindAttribute(node, "spatial");

  const onnx::AttributeProto* mode = FindAttribute(node, "mode");
  const onnx::AttributeProto* bias = FindAttribute(node, "bias");
  const onnx::AttributeProto* groups = FindAttribute(node, "num_groups");
  if (is("ImageScaler") && bias && node.input_size() == 1) {
    const std::vector<float> shifts(bias->floats().begin(),
                                    bias->floats().end());
    AddScaleAndShift(node, FloatOr(node, "scale", 1),
                     Tensor::Of({std::ssize(shifts), 1, 1}, shifts), graph);
  } else if (is("Affine") && node.input_size() == 1) {
    AddScaleAndShift(node, FloatOr(node, "alpha", 1),
                     Tensor::Scalar(FloatOr(node, "beta", 0)), graph);
  } else if (opset < 10 && std::ranges::any_of(kRetired, is)) {
    return Invalid(
        "node '", node.name(), "' uses the operator '", node.op_type(),
        "' of domain 'ai.onnx', which left ONNX with opset 10; export a newer "
        "opset");
  } else if (is("Resize") && opset == 10 && (!mode || mode->s() == "nearest")) {
    AddNearestResize(node, graph);
  } else if (is("Hardmax") && opset < 13) {
    AddFlatHardmax(node, graph);
  } else if (is("BatchNormalization") && spatial && spatial->i() == 0 &&
             node.output_size() == 1) {
    AddElementwiseBatchNorm(node, graph);
  } else if (is("GroupNormalization") && opset < 21 && groups &&
             node.input_size() == 3) {
    AddGroupNormByChannel(node, groups->i(), graph);
  } else if (is("Scan") && opset == 8 && graph.name() != kBatchGraphName) {
    if (!node.input(0).empty()) {
      return Invalid("node '", node.name(),
                     "' is a Scan with sequence_lens, which only opset 8 "
                     "has; export a newer opset");
    }
    AddNestedScan(node, graph);
  } else {
    return false;
  }
  return true;
}

// There was no half-pixel offset.
void KeepOldSampling(onnx::NodeProto& resize) {
  SetAttribute(resize, onnx::MakeAttribute("coordinate_transformation_mode",
                                           std::string("asymmetric")));
  SetAttribute(resize,
               onnx::MakeAttribute("nearest_mode", std::string("floor")));
}

}  // namespace quantd
