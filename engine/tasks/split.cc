#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/base/invalid.h"
#include "engine/graph/editor.h"
#include "engine/graph/operator_names.h"
#include "engine/onnx/cut.h"
#include "engine/onnx/export.h"
#include "engine/onnx/source.h"
#include "engine/runtime/stock_model.h"
#include "engine/tasks/tasks.h"

namespace quantd {
namespace {

// Each piece costs a walk over the graph and a runtime session.
constexpr int kMaxCuts = 1000;

using Renaming = absl::flat_hash_map<std::string, std::string>;

std::vector<const Node*> Occurrences(const Graph& graph, const v1::Cut& cut) {
  std::vector<const Node*> nodes;
  for (const Node& node : graph.nodes) {
    if (NamesOperator(cut.op_name(), node)) nodes.push_back(&node);
  }
  return nodes;
}

absl::Status Refuse(const Graph& graph, const v1::Cut& cut,
                    std::string_view fault) {
  const size_t count = Occurrences(graph, cut).size();
  size_t in_all_graphs = 0;
  ForEachNode(graph, [&](const Node& node) {
    if (NamesOperator(cut.op_name(), node)) ++in_all_graphs;
  });
  std::string message =
      absl::StrCat("the cut after ", cut.op_name(), ":", cut.op_index(), " ",
                   fault, ": the model has ", count, " such operator",
                   count == 1 ? "" : "s", count == 0 ? "" : ", counted from 0");
  if (in_all_graphs > count) {
    absl::StrAppend(&message, ", and ", in_all_graphs - count,
                    " inside If, Loop or Scan, where it cannot be cut");
  }
  return Invalid(message);
}

void Rename(const Renaming& names, Graph& graph) {
  const auto rename = [&](std::string& value) {
    if (const auto found = names.find(value); found != names.end()) {
      value = found->second;
    }
  };
  for (Port& input : graph.inputs) rename(input.name);
  for (Port& output : graph.outputs) rename(output.name);
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, rename);
    std::ranges::for_each(node.outputs, rename);
    for (Graph& subgraph : node.subgraphs) Rename(names, subgraph);
  }
}

// Calls the values that cross a cut data_n_0, data_n_1 and so on.
absl::Status NameCrossings(Model& whole, std::vector<Model>& pieces) {
  absl::flat_hash_set<std::string> read;
  for (const Model& piece : pieces) {
    for (const Port& input : piece.graph.inputs) read.insert(input.name);
  }
  Editor editor(whole);
  int next = 0;
  const auto new_name = [&] {
    while (true) {  // A piece that is split again has such names already.
      std::string name = absl::StrCat("data_n_", next++);
      if (editor.NewName(name) == name) return name;
    }
  };
  Renaming names;
  for (Model& piece : pieces) {
    std::vector<Port> twins;
    for (const Port& output : piece.graph.outputs) {
      if (!read.contains(output.name) || !editor.Producer(output.name)) {
        continue;
      }
      if (!output.type.shape && output.type.container.empty()) {
        return Invalid(
            "the rank of '", output.name,
            "' cannot be inferred, so it cannot be an input; cut elsewhere");
      }
      if (editor.IsOutput(output.name)) {
        twins.push_back(output);
      } else {
        names[output.name] = new_name();
      }
    }
    Rename(names, piece.graph);
    // An output of the model keeps its name, and crosses under a second one.
    for (Port& twin : twins) {
      const std::string& name = names[twin.name] = new_name();
      piece.graph.nodes.push_back({"Identity", {twin.name}, {name}});
      twin.name = name;
      piece.graph.outputs.push_back(std::move(twin));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Model>> CutAfter(
    const Model& model, const v1::SplitModelRequest& request) {
  absl::flat_hash_map<const Node*, const v1::Cut*> cut_after;
  for (const v1::Cut& cut : request.after()) {
    const std::vector<const Node*> nodes = Occurrences(model.graph, cut);
    if (cut.op_index() >= nodes.size()) {
      return Refuse(model.graph, cut, "matches nothing");
    }
    if (!cut_after.emplace(nodes[cut.op_index()], &cut).second) {
      return Refuse(model.graph, cut, "is given twice, leaving an empty piece");
    }
  }
  std::vector<const v1::Cut*> cuts;  // In running order.
  absl::flat_hash_map<const Node*, int> numbers;
  for (const Node& node : model.graph.nodes) {
    numbers[&node] = static_cast<int>(cuts.size());
    if (cut_after.contains(&node)) cuts.push_back(cut_after[&node]);
  }
  ASSIGN_OR_RETURN(std::vector<Model> pieces,
                   CutModel(
                       model, request.after_size() + 1,
                       [&](const Node& node) { return numbers.at(&node); },
                       Handover::kDirect));
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (pieces[i].graph.nodes.empty()) {
      return Refuse(model.graph, *cuts[std::min(i, cuts.size() - 1)],
                    "leaves an empty piece");
    }
  }
  return pieces;
}

}  // namespace

absl::StatusOr<std::vector<NamedModel>> SplitModel(
    const v1::SplitModelRequest& request, const Host& host) {
  if (request.after().empty() || request.after_size() > kMaxCuts) {
    return Invalid("a split takes 1 to ", kMaxCuts, " cuts, not ",
                   request.after_size());
  }
  ASSIGN_OR_RETURN(Source source, LoadSource(request.model(), host.open_blob));
  ASSIGN_OR_RETURN(std::vector<Model> pieces, CutAfter(source.model, request));
  RETURN_IF_ERROR(NameCrossings(source.model, pieces));

  std::vector<NamedModel> named;
  for (const Model& piece : pieces) {
    NamedModel& result =
        named.emplace_back(absl::StrCat("piece-", named.size()));
    ASSIGN_OR_RETURN(result.files, ExportModel(piece));
    // A piece has only the user's operators, so a failure is told as theirs.
    RETURN_IF_ERROR(StockModel::LoadOriginal(result.files, piece).status())
            .SetPrepend()
        << result.name << ": ";
  }
  return named;
}

}  // namespace quantd
