// ONNX's version converter does most of the work. The rest of this file mends
// the three operators whose meaning it changes.
#include "engine/graph/onnx_upgrade.h"

#include <exception>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/onnx_parse.h"
#include "onnx/defs/attr_proto_util.h"
#include "onnx/defs/schema.h"
#include "onnx/version_converter/convert.h"

namespace quantd {
namespace {

// The converter skips other domains, so a node can be hidden from it here.
constexpr std::string_view kHiddenDomain = "quantd.hidden";

onnx::AttributeProto* FindAttribute(onnx::NodeProto& node,
                                    std::string_view name) {
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.name() == name) return &attribute;
  }
  return nullptr;
}

void SetAttribute(onnx::NodeProto& node, const onnx::AttributeProto& value) {
  onnx::AttributeProto* existing = FindAttribute(node, value.name());
  *(existing ? existing : node.add_attribute()) = value;
}

void AddOpset(onnx::ModelProto& model, std::string_view domain,
              int64_t version) {
  onnx::OperatorSetIdProto& opset = *model.add_opset_import();
  opset.set_domain(domain);
  opset.set_version(version);
}

// Upsample and the first Resize map pixels without the half-pixel offset that
// is the default since opset 11.
void KeepOldResizeSampling(onnx::NodeProto& node) {
  if (node.op_type() != "Resize" || !node.domain().empty()) return;
  SetAttribute(node, onnx::MakeAttribute("coordinate_transformation_mode",
                                         std::string("asymmetric")));
  SetAttribute(node, onnx::MakeAttribute("nearest_mode", std::string("floor")));
}

// Before opset 13, Hardmax worked on all axes from `axis` on, as one.
void FlattenAroundHardmax(onnx::GraphProto& graph) {
  google::protobuf::RepeatedPtrField<onnx::NodeProto> nodes;
  nodes.Swap(graph.mutable_node());
  const auto add = [&](const char* op,
                       std::initializer_list<std::string> inputs,
                       const std::string& output) {
    onnx::NodeProto* node = graph.add_node();
    node->set_op_type(op);
    node->mutable_input()->Add(inputs.begin(), inputs.end());
    node->add_output(output);
    return node;
  };
  for (onnx::NodeProto& node : nodes) {
    if (node.op_type() != "Hardmax" || !node.domain().empty()) {
      *graph.add_node() = std::move(node);
      continue;
    }
    const std::string& y = node.output(0);
    add("Shape", {node.input(0)}, y + "#shape");
    *add("Flatten", {node.input(0)}, y + "#rows")->mutable_attribute() =
        node.attribute();
    add("Hardmax", {y + "#rows"}, y + "#flat")->set_name(node.name());
    add("Reshape", {y + "#flat", y + "#shape"}, y);
  }
}

// In opset 8 every input and output of Scan has a batch axis in front. That is
// a Scan over the batch, around a Scan as it has been since.
absl::Status NestBatchedScan(onnx::NodeProto& node) {
  if (!node.input(0).empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("node '", node.name(),
                     "' is a Scan with sequence_lens, which only opset 8 has; "
                     "export a newer opset"));
  }
  node.mutable_input()->DeleteSubrange(0, 1);
  onnx::GraphProto body;
  body.set_name("batch");
  onnx::NodeProto& inner = *body.add_node();
  inner.set_op_type("Scan");
  inner.mutable_attribute()->Swap(node.mutable_attribute());
  if (onnx::AttributeProto* directions = FindAttribute(inner, "directions")) {
    directions->set_name("scan_input_directions");
  }
  for (int i = 0; i < node.input_size(); ++i) {
    inner.add_input(absl::StrCat(node.output(0), "#in", i));
    body.add_input()->set_name(inner.input(i));
  }
  for (int i = 0; i < node.output_size(); ++i) {
    inner.add_output(absl::StrCat(node.output(0), "#out", i));
    body.add_output()->set_name(inner.output(i));
  }
  SetAttribute(
      node, onnx::MakeAttribute("num_scan_inputs", int64_t{node.input_size()}));
  SetAttribute(node, onnx::MakeAttribute("body", std::move(body)));
  return absl::OkStatus();
}

// Hides the batched Scan, and the operators that ONNX Runtime has put in the
// standard domain, on which the converter would give up. Calls `on_hidden` on
// each afterwards.
absl::Status Convert(
    onnx::ModelProto& model, int64_t target,
    const std::function<absl::Status(onnx::NodeProto&)>& on_hidden) {
  const int64_t from = StandardOpset(model);
  AddOpset(model, kHiddenDomain, 1);
  ForEachNode(model, [&](onnx::NodeProto& node) {
    if (node.domain().empty() &&
        (!onnx::OpSchemaRegistry::Schema(node.op_type(), from) ||
         (from == 8 && node.op_type() == "Scan"))) {
      node.set_domain(kHiddenDomain);
    }
  });
  try {
    model = onnx::version_conversion::ConvertVersion(model, target);
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot upgrade the model from opset ", from, " to ",
                     target, ": ", error.what()));
  }
  google::protobuf::erase_if(*model.mutable_opset_import(),
                             [](const onnx::OperatorSetIdProto& opset) {
                               return opset.domain() == kHiddenDomain;
                             });
  absl::Status status;
  ForEachNode(model, [&](onnx::NodeProto& node) {
    if (node.domain() != kHiddenDomain) return;
    node.clear_domain();
    if (on_hidden) status.Update(on_hidden(node));
  });
  return status;
}

}  // namespace

absl::Status UpgradeOpset(onnx::ModelProto& model) {
  const int64_t original = StandardOpset(model);
  if (original == 0) AddOpset(model, "", kMinOpset);
  if (original == 0 || original >= kMinOpset) return absl::OkStatus();

  if (original < 13) ForEachGraph(model, FlattenAroundHardmax);
  if (original == 8) {
    RETURN_IF_ERROR(Convert(model, 9, [](onnx::NodeProto& node) {
      return node.op_type() == "Scan" ? NestBatchedScan(node)
                                      : absl::OkStatus();
    }));
  }
  RETURN_IF_ERROR(Convert(model, kMinOpset, nullptr));
  if (original < 11) ForEachNode(model, KeepOldResizeSampling);
  return absl::OkStatus();
}

}  // namespace quantd
