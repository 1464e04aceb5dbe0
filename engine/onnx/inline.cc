#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/base/invalid.h"
#include "engine/onnx/import_steps.h"
#include "engine/onnx/walk.h"
#include "onnx/inliner/inliner.h"

namespace quantd {
namespace {

// The inliner forgets a call's name but keeps the order of nodes, so a marker
// before each node tells afterwards which nodes came from it.
constexpr std::string_view kMarkerDomain = "quantd.marker";

void AddMarkers(onnx::GraphProto& graph) {
  google::protobuf::RepeatedPtrField<onnx::NodeProto> nodes;
  nodes.Swap(graph.mutable_node());
  for (onnx::NodeProto& node : nodes) {
    onnx::NodeProto& marker = *graph.add_node();
    marker.set_domain(kMarkerDomain);
    marker.set_doc_string(node.domain().empty() ? "" : node.name());
    *graph.add_node() = std::move(node);
  }
}

void ApplyMarkers(onnx::GraphProto& graph) {
  std::string call;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (node.domain() == kMarkerDomain) call = node.doc_string();
    node.set_doc_string(call);
  }
  google::protobuf::erase_if(*graph.mutable_node(),
                             [](const onnx::NodeProto& node) {
                               return node.domain() == kMarkerDomain;
                             });
}

// A domain may be imported by functions alone.
void ImportDomainsOfFunctions(onnx::ModelProto& model) {
  absl::flat_hash_set<std::string> domains;
  for (const auto& opset : model.opset_import()) domains.insert(opset.domain());
  for (const onnx::FunctionProto& function : model.functions()) {
    for (const auto& opset : function.opset_import()) {
      if (domains.insert(opset.domain()).second) {
        *model.add_opset_import() = opset;
      }
    }
  }
}

}  // namespace

absl::Status InlineFunctions(onnx::ModelProto& model) {
  if (model.functions_size() > 0) {
    ImportDomainsOfFunctions(model);
    ForEachGraph(model, AddMarkers);
    try {
      // As in ONNX Runtime, a function's nodes mean what they do in the model's
      // opset, whichever the function declares.
      for (onnx::FunctionProto& function : *model.mutable_functions()) {
        *function.mutable_opset_import() = model.opset_import();
      }
      onnx::inliner::InlineLocalFunctions(model);
    } catch (const std::exception& error) {
      return Invalid("cannot inline the model's functions: ", error.what());
    }
  }
  ForEachGraph(model, ApplyMarkers);
  return absl::OkStatus();
}

}  // namespace quantd
