#include <exception>
#include <functional>
#include <queue>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/unique_names.h"
#include "engine/onnx/import_steps.h"
#include "engine/onnx/walk.h"
#include "onnx/defs/schema.h"

namespace quantd {
namespace {

using Names = absl::flat_hash_set<std::string>;

template <typename... Parts>
absl::Status InvalidNode(const onnx::NodeProto& node, const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(
      "node '",
      node.name().empty() && node.output_size() > 0 ? node.output(0)
                                                    : node.name(),
      "' (", node.op_type(), ") ", parts...));
}

absl::Status CheckSchema(const onnx::NodeProto& node,
                         const absl::flat_hash_map<std::string, int>& opsets) {
  const auto opset = opsets.find(node.domain());
  if (opset == opsets.end()) {
    return InvalidNode(node, "is in the domain '", node.domain(),
                       "', for which the model declares no opset");
  }
  if (node.output_size() == 0) return InvalidNode(node, "has no output");
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (attribute.has_g() !=
        (attribute.type() == onnx::AttributeProto::GRAPH)) {
      return InvalidNode(node, "has the attribute '", attribute.name(),
                         "', whose type and value disagree");
    }
  }
  // An operator that ONNX does not know is left for the runtime to judge.
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(
      node.op_type(), opset->second, node.domain());
  try {
    if (schema && !schema->Deprecated()) schema->Verify(node);
  } catch (const std::exception& error) {
    return InvalidNode(node, "is malformed: ", error.what());
  }
  return absl::OkStatus();
}

// Maps each value that a graph defines to the index of its node, or to -1.
absl::StatusOr<absl::flat_hash_map<std::string, int>> Definitions(
    const onnx::GraphProto& graph) {
  absl::flat_hash_map<std::string, int> definitions;
  for (const auto& input : graph.input()) definitions[input.name()] = -1;
  for (const auto& tensor : graph.initializer()) {
    definitions[tensor.name()] = -1;
  }
  if (definitions.contains("")) {
    return absl::InvalidArgumentError("an input or initializer has no name");
  }
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& output : graph.node(i).output()) {
      if (!output.empty() && !definitions.try_emplace(output, i).second) {
        return InvalidNode(graph.node(i), "writes '", output,
                           "', which is defined already");
      }
    }
  }
  return definitions;
}

// Sorts a graph, keeping its order where that is valid, and returns the names
// that it reads from outside.
absl::StatusOr<Names> Sort(onnx::GraphProto& graph) {
  ASSIGN_OR_RETURN(const auto definitions, Definitions(graph));
  Names outside;
  std::vector<std::vector<int>> readers(graph.node_size());
  std::vector<int> waiting(graph.node_size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < graph.node_size(); ++i) {
    Names reads(graph.node(i).input().begin(), graph.node(i).input().end());
    for (auto& attribute : *graph.mutable_node(i)->mutable_attribute()) {
      if (!attribute.has_g()) continue;
      ASSIGN_OR_RETURN(Names captured, Sort(*attribute.mutable_g()));
      reads.merge(captured);
    }
    for (const std::string& name : reads) {
      const auto definition = definitions.find(name);
      if (definition == definitions.end()) {
        outside.insert(name);
      } else if (definition->second >= 0) {
        readers[definition->second].push_back(i);
        ++waiting[i];
      }
    }
    if (waiting[i] == 0) ready.push(i);
  }
  for (const auto& output : graph.output()) {
    if (!definitions.contains(output.name())) outside.insert(output.name());
  }

  google::protobuf::RepeatedPtrField<onnx::NodeProto> sorted;
  while (!ready.empty()) {
    const int next = ready.top();
    ready.pop();
    sorted.Add(std::move(*graph.mutable_node(next)));
    for (const int reader : readers[next]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  for (int i = 0; i < graph.node_size(); ++i) {
    if (waiting[i] > 0) return InvalidNode(graph.node(i), "depends on a cycle");
  }
  graph.mutable_node()->Swap(&sorted);
  return outside;
}

// Gives a subgraph's values new names where other graphs use the same ones.
class Renamer {
 public:
  absl::Status Rename(onnx::GraphProto& graph) {
    scopes_.emplace_back();
    for (auto& input : *graph.mutable_input()) Define(*input.mutable_name());
    for (auto& tensor : *graph.mutable_initializer()) {
      Define(*tensor.mutable_name());
    }
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      for (std::string& output : *node.mutable_output()) Define(output);
    }
    for (onnx::NodeProto& node : *graph.mutable_node()) {
      for (std::string& input : *node.mutable_input()) {
        if (!input.empty() && !Resolve(input)) {
          return InvalidNode(node, "reads '", input,
                             "', which nothing defines");
        }
      }
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) {
          RETURN_IF_ERROR(Rename(*attribute.mutable_g()));
        }
      }
    }
    for (auto& info : *graph.mutable_value_info()) {
      if (!Resolve(*info.mutable_name())) info.Clear();
    }
    for (auto& output : *graph.mutable_output()) {
      if (!Resolve(*output.mutable_name())) {
        return absl::InvalidArgumentError(
            absl::StrCat("nothing computes the output '", output.name(), "'"));
      }
    }
    scopes_.pop_back();
    return absl::OkStatus();
  }

 private:
  void Define(std::string& name) {
    if (name.empty()) return;
    const auto [entry, is_new] = scopes_.back().try_emplace(name);
    if (is_new) entry->second = names_.Make(name);
    name = entry->second;
  }

  bool Resolve(std::string& name) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->find(name); found != scope->end()) {
        name = found->second;
        return true;
      }
    }
    return false;
  }

  UniqueNames names_;
  std::vector<absl::flat_hash_map<std::string, std::string>> scopes_;
};

}  // namespace

absl::Status ValidateAndSort(onnx::ModelProto& model) {
  if (model.graph().output_size() == 0) {
    return absl::InvalidArgumentError("the model has no output");
  }
  absl::flat_hash_map<std::string, int> opsets;
  for (const onnx::OperatorSetIdProto& opset : model.opset_import()) {
    opsets[opset.domain()] = static_cast<int>(opset.version());
  }
  absl::Status status;
  ForEachNode(model, [&](const onnx::NodeProto& node) {
    if (status.ok()) status = CheckSchema(node, opsets);
  });
  RETURN_IF_ERROR(status);
  RETURN_IF_ERROR(Sort(*model.mutable_graph()).status());
  return Renamer().Rename(*model.mutable_graph());
}

}  // namespace quantd
