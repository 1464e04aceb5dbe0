// Removes the nodes and constants that no output depends on.
#include <algorithm>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

void RemoveDeadNodes(Graph& graph, absl::flat_hash_set<std::string>& used) {
  for (const Port& output : graph.outputs) used.insert(output.name);
  for (auto node = graph.nodes.end(); node != graph.nodes.begin();) {
    --node;
    if (std::ranges::none_of(node->outputs, [&](const std::string& output) {
          return !output.empty() && used.contains(output);
        })) {
      node = graph.nodes.erase(node);
      continue;
    }
    used.insert(node->inputs.begin(), node->inputs.end());
    for (Graph& subgraph : node->subgraphs) RemoveDeadNodes(subgraph, used);
  }
}

}  // namespace

void RemoveDeadCode(Model& model) {
  absl::flat_hash_set<std::string> used;
  RemoveDeadNodes(model.graph, used);
  absl::erase_if(model.constants, [&](const auto& constant) {
    return !used.contains(constant.first);
  });
}

}  // namespace quantd
