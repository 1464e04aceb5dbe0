// If(constant)  ->  the nodes of the branch taken
#include <algorithm>

#include "engine/passes/passes.h"

namespace quantd {
namespace {

bool InlineIn(Graph& graph, const Model& model, UniqueNames& names) {
  bool changed = false;
  for (auto node = graph.nodes.begin(); node != graph.nodes.end();) {
    for (Graph& subgraph : node->subgraphs) {
      changed |= InlineIn(subgraph, model, names);
    }
    const auto condition = model.constants.find(node->Input(0));
    if (!node->Is("If") || condition == model.constants.end() ||
        condition->second.bytes().size() != 1) {
      ++node;
      continue;
    }
    Graph& branch = *std::ranges::find(
        node->subgraphs,
        condition->second.bytes()[0] != 0 ? "then_branch" : "else_branch",
        &Graph::attribute);
    graph.nodes.splice(node, branch.nodes);
    for (size_t i = 0;
         i < std::min(branch.outputs.size(), node->outputs.size()); ++i) {
      if (node->outputs[i].empty()) continue;
      graph.nodes.insert(node, {.op = "Identity",
                                .inputs = {branch.outputs[i].name},
                                .outputs = {node->outputs[i]},
                                .name = names.Make(node->name)});
    }
    node = graph.nodes.erase(node);
    changed = true;
  }
  return changed;
}

}  // namespace

bool InlineConstantIfs(Model& model) {
  UniqueNames names;
  ForEachNode(model.graph, [&](const Node& node) { names.Reserve(node.name); });
  return InlineIn(model.graph, model, names);
}

}  // namespace quantd
