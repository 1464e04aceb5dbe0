#include "engine/graph/graph_index.h"

namespace quantd {

GraphIndex::GraphIndex(const Model& model) : model_(&model) {
  LinkGraph(model.graph);
}

void GraphIndex::LinkGraph(const Graph& graph) {
  for (const Port& output : graph.outputs) outputs_.insert(output.name);
  for (const Node& node : graph.nodes) {
    Link(node, graph);
    for (const Graph& subgraph : node.subgraphs) LinkGraph(subgraph);
  }
}

void GraphIndex::Link(const Node& node, const Graph& graph) {
  const int64_t serial = next_serial_++;
  placements_[&node] = {&graph, serial};
  for (const std::string& input : node.inputs) {
    if (!input.empty()) consumers_[input][serial] = &node;
  }
  for (const std::string& output : node.outputs) {
    if (!output.empty()) producers_[output] = &node;
  }
}

void GraphIndex::Unlink(const Node& node) {
  const int64_t serial = placements_.extract(&node).mapped().serial;
  for (const std::string& input : node.inputs) consumers_[input].erase(serial);
  for (const std::string& output : node.outputs) {
    if (Producer(output) == &node) producers_.erase(output);
  }
}

std::vector<const Node*> GraphIndex::Nodes() const {
  std::vector<const Node*> nodes;
  ForEachNode(model_->graph, [&](const Node& node) { nodes.push_back(&node); });
  return nodes;
}

const Node* GraphIndex::Producer(std::string_view value) const {
  const auto found = producers_.find(value);
  return found == producers_.end() ? nullptr : found->second;
}

std::vector<const Node*> GraphIndex::Consumers(std::string_view value) const {
  std::vector<const Node*> nodes;
  if (const auto found = consumers_.find(value); found != consumers_.end()) {
    for (const auto& [serial, node] : found->second) nodes.push_back(node);
  }
  return nodes;
}

bool GraphIndex::IsUsed(std::string_view value) const {
  const auto found = consumers_.find(value);
  return IsOutput(value) ||
         (found != consumers_.end() && !found->second.empty());
}

const Node* GraphIndex::SoleConsumer(std::string_view value) const {
  const Node* producer = Producer(value);
  const auto found = consumers_.find(value);
  if (!producer || IsOutput(value) || found == consumers_.end() ||
      found->second.size() != 1) {
    return nullptr;
  }
  const Node* consumer = found->second.begin()->second;
  return GraphOf(*consumer) == GraphOf(*producer) ? consumer : nullptr;
}

const Tensor* GraphIndex::Constant(std::string_view value) const {
  const auto found = model_->constants.find(value);
  return found == model_->constants.end() ? nullptr : &found->second;
}

const Tensor* GraphIndex::Constant(std::string_view value, DType type) const {
  const Tensor* constant = Constant(value);
  return constant && constant->type() == type ? constant : nullptr;
}

ValueType GraphIndex::TypeOf(std::string_view value) const {
  if (const Tensor* constant = Constant(value)) {
    return {constant->type(), constant->shape()};
  }
  const auto found = model_->types.find(value);
  return found == model_->types.end() ? ValueType() : found->second;
}

std::optional<int> GraphIndex::RankOf(std::string_view value) const {
  const std::optional<Shape> shape = TypeOf(value).shape;
  return shape ? std::optional<int>(shape->size()) : std::nullopt;
}

}  // namespace quantd
