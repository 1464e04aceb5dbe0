#include "engine/graph/model.h"

#include <algorithm>
#include <set>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"

namespace quantd {

const std::string& Node::Input(size_t index) const {
  static const absl::NoDestructor<std::string> absent;
  return index < inputs.size() ? inputs[index] : *absent;
}

const Graph* Node::Subgraph(std::string_view attribute) const {
  const auto found = std::ranges::find(subgraphs, attribute, &Graph::attribute);
  return found == subgraphs.end() ? nullptr : &*found;
}

std::string Describe(const Node& node) {
  return absl::StrCat("node '", node.name, "' (", node.op, ")");
}

uint64_t ConstantBytes(const Model& model) {
  uint64_t bytes = 0;
  for (const auto& [name, tensor] : model.constants) {
    bytes += tensor.bytes().size();
  }
  return bytes;
}

void ForEachNode(const Graph& graph,
                 const std::function<void(const Node&)>& visit) {
  for (const Node& node : graph.nodes) {
    visit(node);
    for (const Graph& subgraph : node.subgraphs) ForEachNode(subgraph, visit);
  }
}

std::vector<std::string> Captures(const Node& node) {
  std::set<std::string> captures;
  for (const Graph& graph : node.subgraphs) {
    absl::flat_hash_set<std::string_view> local = {""};
    const auto read = [&](const std::string& name) {
      if (!local.contains(name)) captures.insert(name);
    };
    for (const Port& input : graph.inputs) local.insert(input.name);
    for (const Node& inner : graph.nodes) {
      std::ranges::for_each(inner.inputs, read);
      std::ranges::for_each(Captures(inner), read);
      local.insert(inner.outputs.begin(), inner.outputs.end());
    }
    for (const Port& output : graph.outputs) read(output.name);
  }
  return {captures.begin(), captures.end()};
}

}  // namespace quantd
