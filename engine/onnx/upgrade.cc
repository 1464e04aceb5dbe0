// ONNX's version converter takes time quadratic in the nodes and exponential in
// their nesting, and gives up on a whole model for one operator that it does
// not know. So it gets one node at a time, and each kind of node once.
#include <algorithm>
#include <exception>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "engine/base/invalid.h"
#include "engine/onnx/import_steps.h"
#include "engine/onnx/old_operators.h"
#include "engine/onnx/parse.h"
#include "engine/onnx/types.h"
#include "engine/onnx/walk.h"
#include "onnx/defs/schema.h"
#include "onnx/version_converter/convert.h"

namespace quantd {
namespace {

class Upgrader {
 public:
  Upgrader(onnx::ModelProto& model, int64_t wanted)
      : opset_(StandardOpset(model)), wanted_(wanted) {
    ForEachGraph(model, [&](const onnx::GraphProto& graph) {
      for (const auto* infos :
           {&graph.input(), &graph.value_info(), &graph.output()}) {
        for (const auto& info : *infos) types_[info.name()] = info.type();
      }
      for (const auto& tensor : graph.initializer()) {
        types_[tensor.name()] =
            TensorType(static_cast<DType>(tensor.data_type()), tensor.dims());
      }
    });
  }

  // Leaves the graph's subgraphs as they are.
  absl::Status Upgrade(onnx::GraphProto& graph) {
    google::protobuf::RepeatedPtrField<onnx::NodeProto> nodes;
    nodes.Swap(graph.mutable_node());
    for (onnx::NodeProto& node : nodes) {
      ASSIGN_OR_RETURN(const bool rewritten,
                       RewriteOldOperator(node, opset_, graph));
      if (rewritten) continue;
      if (!NeedsConversion(node)) {
        *graph.add_node() = std::move(node);
        continue;
      }
      const int first = graph.node_size();
      RETURN_IF_ERROR(Convert(node, graph));
      for (int i = first; i < graph.node_size(); ++i) {
        if (opset_ < 11 && graph.node(i).op_type() == "Resize") {
          KeepOldSampling(*graph.mutable_node(i));
        }
      }
    }
    return absl::OkStatus();
  }

 private:
  // The operators named have only ever gained types and optional attributes.
  bool NeedsConversion(const onnx::NodeProto& node) const {
    const std::string& op = node.op_type();
    if (!node.domain().empty() || op == "Constant" || op == "If" ||
        op == "Loop" || op == "Scan") {
      return false;
    }
    const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(op, opset_);
    return schema && schema != onnx::OpSchemaRegistry::Schema(op, wanted_);
  }

  // The node as a model of its own, without any of its names.
  onnx::ModelProto Isolate(onnx::NodeProto node) {
    onnx::ModelProto alone;
    alone.set_ir_version(kMaxIrVersion);
    alone.add_opset_import()->set_version(opset_);
    onnx::GraphProto& graph = *alone.mutable_graph();
    const auto add_ports = [&](auto& names, auto& ports,
                               std::string_view prefix) {
      for (std::string& name : names) {
        if (name.empty()) continue;
        onnx::ValueInfoProto& port = *ports.Add();
        *port.mutable_type() = types_[name];
        if (port.type().tensor_type().has_shape()) {
          for (auto& axis : *port.mutable_type()
                                 ->mutable_tensor_type()
                                 ->mutable_shape()
                                 ->mutable_dim()) {
            axis.clear_dim_param();
          }
        }
        name = absl::StrCat(prefix, ports.size());
        port.set_name(name);
      }
    };
    add_ports(*node.mutable_input(), *graph.mutable_input(), "in");
    add_ports(*node.mutable_output(), *graph.mutable_output(), "out");
    node.set_name("node");
    node.clear_doc_string();
    node.clear_metadata_props();
    *graph.add_node() = std::move(node);
    return alone;
  }

  absl::Status Convert(const onnx::NodeProto& node, onnx::GraphProto& graph) {
    const onnx::ModelProto alone = Isolate(node);
    const auto [entry, is_new] =
        converted_.try_emplace(alone.SerializeAsString());
    try {
      if (is_new) {
        entry->second =
            onnx::version_conversion::ConvertVersion(alone, wanted_).graph();
      }
    } catch (const std::exception& error) {
      // What comes before the reason is a place in the converter's source.
      const std::vector<std::string_view> parts =
          absl::StrSplit(error.what(), " failed: ");
      return Invalid("cannot upgrade node '", node.name(), "' (",
                     node.op_type(), ") from opset ", opset_, ": ",
                     parts.back());
    }
    Splice(entry->second, node, graph);
    return absl::OkStatus();
  }

  // Adds the converted nodes to `graph`, under the names that `node` has.
  void Splice(onnx::GraphProto converted, const onnx::NodeProto& node,
              onnx::GraphProto& graph) {
    absl::flat_hash_map<std::string, std::string> names = {{"", ""}};
    const auto restore = [&](const auto& ports, const auto& originals) {
      auto port = ports.begin();
      for (const std::string& name : originals) {
        if (!name.empty() && port != ports.end()) {
          names[(port++)->name()] = name;
        }
      }
    };
    restore(converted.input(), node.input());
    restore(converted.output(), node.output());
    const auto rename = [&](std::string& name) {
      name = names.try_emplace(name, absl::StrCat(node.output(0), "#", name))
                 .first->second;
    };
    for (onnx::TensorProto& tensor : *converted.mutable_initializer()) {
      rename(*tensor.mutable_name());
      *graph.add_initializer() = std::move(tensor);
    }
    // Upsample and Scatter come back as new nodes, without their names.
    const bool replaced = std::ranges::count(converted.node(), "node",
                                             &onnx::NodeProto::name) == 0;
    for (onnx::NodeProto& part : *converted.mutable_node()) {
      for (std::string& name : *part.mutable_input()) rename(name);
      for (std::string& name : *part.mutable_output()) rename(name);
      const bool is_main =
          replaced ? part.output(0) == node.output(0) : part.name() == "node";
      part.set_name(is_main ? node.name() : "");
      part.set_doc_string(node.doc_string());
      *graph.add_node() = std::move(part);
    }
  }

  const int64_t opset_;
  const int64_t wanted_;
  absl::flat_hash_map<std::string, onnx::TypeProto> types_;

  absl::flat_hash_map<std::string, onnx::GraphProto> converted_;
};

}  // namespace

absl::Status UpgradeOpset(onnx::ModelProto& model, int64_t opset) {
  Upgrader upgrader(model, opset);
  absl::Status status;
  ForEachGraph(model, [&](onnx::GraphProto& graph) {
    if (status.ok()) status = upgrader.Upgrade(graph);
  });
  google::protobuf::erase_if(*model.mutable_opset_import(),
                             [](const onnx::OperatorSetIdProto& entry) {
                               return entry.domain().empty();
                             });
  model.add_opset_import()->set_version(opset);
  return status;
}

}  // namespace quantd
