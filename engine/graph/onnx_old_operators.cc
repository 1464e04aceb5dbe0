#include "engine/graph/onnx_old_operators.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/onnx_tensor.h"
#include "onnx/defs/attr_proto_util.h"

namespace quantd {
namespace {

// Marks the graph around a Scan that has been rewritten already.
constexpr std::string_view kBatchGraphName = "#batch";

const onnx::AttributeProto* FindAttribute(const onnx::NodeProto& node,
                                          std::string_view name) {
  const auto found =
      std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found == node.attribute().end() ? nullptr : &*found;
}

void SetAttribute(onnx::NodeProto& node, const onnx::AttributeProto& value) {
  google::protobuf::erase_if(*node.mutable_attribute(),
                             [&](const onnx::AttributeProto& attribute) {
                               return attribute.name() == value.name();
                             });
  *node.add_attribute() = value;
}

onnx::NodeProto& AddNode(onnx::GraphProto& graph, const char* op,
                         std::initializer_list<std::string> inputs,
                         const std::string& output) {
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(op);
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  node.add_output(output);
  return node;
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
  const onnx::AttributeProto* epsilon = FindAttribute(node, "epsilon");
  SetAttribute(
      AddNode(graph, "Constant", {}, y + "#number"),
      onnx::MakeAttribute("value_float", epsilon ? epsilon->f() : 1e-5F));
  AddNode(graph, "CastLike", {y + "#number", node.input(4)}, y + "#epsilon");
  AddNode(graph, "Add", {node.input(4), y + "#epsilon"}, y + "#variance");
  AddNode(graph, "Sqrt", {y + "#variance"}, y + "#deviation");
  AddNode(graph, "Div", {node.input(1), y + "#deviation"}, y + "#gain");
  AddNode(graph, "Sub", {node.input(0), node.input(3)}, y + "#centred");
  AddNode(graph, "Mul", {y + "#centred", y + "#gain"}, y + "#scaled");
  AddNode(graph, "Add", {y + "#scaled", node.input(2)}, y)
      .set_name(node.name());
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
    if (attribute.name() == "directions")
      attribute.set_name("scan_input_directions");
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

  if (is("Hardmax") && opset < 13) {
    AddFlatHardmax(node, graph);
  } else if (is("BatchNormalization") && spatial && spatial->i() == 0 &&
             node.output_size() == 1) {
    AddElementwiseBatchNorm(node, graph);
  } else if (is("Scan") && opset == 8 && graph.name() != kBatchGraphName) {
    if (!node.input(0).empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("node '", node.name(),
                       "' is a Scan with sequence_lens, which only opset 8 "
                       "has; export a newer opset"));
    }
    AddNestedScan(node, graph);
  } else {
    return false;
  }
  return true;
}

// There was no half-pixel offset, and the nearest pixel was the one before when
// enlarging and the one after when shrinking.
void KeepOldSampling(const onnx::TensorProto& scales, onnx::NodeProto& resize) {
  onnx::TensorProto copy = scales;
  const absl::StatusOr<Tensor> factors = TakeTensor(copy, {});
  const bool shrinks =
      factors.ok() && factors->type() == DType::kFloat32 &&
      std::ranges::all_of(factors->values<float>(),
                          [](float factor) { return factor <= 1; });
  SetAttribute(resize, onnx::MakeAttribute("coordinate_transformation_mode",
                                           std::string("asymmetric")));
  SetAttribute(resize,
               onnx::MakeAttribute("nearest_mode",
                                   std::string(shrinks ? "ceil" : "floor")));
}

}  // namespace quantd
