#include "engine/graph/extract.h"

#include "absl/container/flat_hash_set.h"

namespace quantd {

std::vector<std::string> ValuesReadBy(const Node& node) {
  std::vector<std::string> values = Captures(node);
  values.insert(values.begin(), node.inputs.begin(), node.inputs.end());
  std::erase(values, "");
  return values;
}

std::vector<std::string> OperandsOf(const GraphIndex& index, const Node& node) {
  std::vector<std::string> operands = ValuesReadBy(node);
  absl::flat_hash_set<std::string> seen;
  std::erase_if(operands, [&](const std::string& value) {
    return index.Constant(value) || !seen.insert(value).second;
  });
  return operands;
}

Model Extract(const GraphIndex& index, std::span<const Node* const> chain) {
  Model alone{.opsets = index.model().opsets};
  for (const std::string& input : OperandsOf(index, *chain.front())) {
    alone.graph.inputs.push_back({input});
  }
  for (const Node* node : chain) alone.graph.nodes.push_back(*node);
  for (const std::string& output : chain.back()->outputs) {
    if (!output.empty()) alone.graph.outputs.push_back({output});
  }
  const auto copy = [&](const std::vector<std::string>& values) {
    for (const std::string& value : values) {
      if (const Tensor* constant = index.Constant(value)) {
        alone.constants.emplace(value, *constant);
      } else {
        alone.types[value] = index.TypeOf(value);
      }
    }
  };
  ForEachNode(alone.graph, [&](const Node& node) {
    copy(node.inputs);
    copy(Captures(node));
    copy(node.outputs);
  });
  return alone;
}

}  // namespace quantd
