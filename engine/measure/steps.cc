#include "engine/measure/steps.h"

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "engine/graph/extract.h"
#include "engine/runtime/draws.h"

namespace quantd {
namespace {

// The products that go into each element of the layer's output.
double Depth(const GraphIndex& index, const Layer& layer,
             const Frontier& frontier) {
  const Node& node = *layer.node;
  const Tensor* weights = index.Constant(node.Input(1));
  if (weights && !layer.weights.empty() && layer.weights[0].channel_axis) {
    return static_cast<double>(weights->size()) /
           weights->shape()[*layer.weights[0].channel_axis];
  }
  const auto left = frontier.find(node.inputs[0]);
  return left == frontier.end() || left->second.tensor.rank() == 0
             ? 1
             : left->second.shape().back();
}

// A gradient needs the input of any activation but a clamp.
absl::flat_hash_set<std::string> InnerValues(const Layer* layer) {
  const Node* activation = layer ? layer->activation : nullptr;
  if (!activation || activation->Is("Relu") || activation->Is("Clip")) {
    return {};
  }
  return {activation->inputs[0]};
}

}  // namespace

absl::Status Piece::Run(Frontier& frontier, bool shows_inner) const {
  std::vector<Value> inputs;
  inputs.reserve(model_.graph.inputs.size());
  for (const Port& input : model_.graph.inputs) {
    inputs.push_back(frontier.at(input.name));
  }
  const Observer show = [&](const std::string& name, const Value& value) {
    frontier[name] = value;
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(
      std::vector<Value> outputs,
      executor_.Run(std::move(inputs), shows_inner ? show : nullptr));
  for (size_t i = 0; i < outputs.size(); ++i) {
    frontier[model_.graph.outputs[i].name] = std::move(outputs[i]);
  }
  return absl::OkStatus();
}

Step::Step(const Node& node, const Layer* layer, Model model)
    : node(node), layer(layer), floats(std::move(model), InnerValues(layer)) {}

void Step::Expire(Frontier& frontier) const {
  for (const std::string& value : expiring) frontier.erase(value);
}

Steps::Steps(const Network& network) : network_(network) {
  absl::flat_hash_map<const Node*, const Layer*> layer_of;
  for (const Layer& layer : network.layers) {
    for (const Node* node : layer.Nodes()) layer_of[node] = &layer;
  }
  const Graph& graph = network.model().graph;
  for (const Node& node : graph.nodes) {
    const auto found = layer_of.find(&node);
    if (found == layer_of.end()) {
      steps_.emplace_back(node, nullptr,
                          Extract(network.index, std::vector{&node}));
    } else if (const Layer* layer = found->second; layer->node == &node) {
      steps_.emplace_back(node, layer, Extract(network.index, layer->Nodes()));
    }
  }
  absl::flat_hash_set<std::string> needed;
  for (const Port& output : graph.outputs) needed.insert(output.name);
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    const Graph& piece = step->floats.model().graph;
    for (const auto* ports : {&piece.outputs, &piece.inputs}) {
      for (const Port& port : *ports) {
        if (needed.insert(port.name).second) {
          step->expiring.push_back(port.name);
        }
      }
    }
  }
}

Frontier Steps::Start(const Sample& sample) const {
  DrawFor(sample.seed);
  Frontier frontier;
  for (size_t i = 0; i < sample.inputs.size(); ++i) {
    frontier[network_.model().graph.inputs[i].name] = sample.inputs[i];
  }
  return frontier;
}

absl::Status Steps::Finish(size_t first, Frontier& frontier,
                           const Visitor& after) const {
  for (size_t i = first; i < steps_.size(); ++i) {
    RETURN_IF_ERROR(steps_[i].floats.Run(frontier));
    if (after) {
      RETURN_IF_ERROR(after(i, frontier));
    }
    steps_[i].Expire(frontier);
  }
  return absl::OkStatus();
}

absl::Status Steps::MeasureWork(const Sample& sample) {
  work_.multiplications.resize(network_.layers.size());
  Frontier frontier = Start(sample);
  return Finish(0, frontier, [&](size_t step, const Frontier& values) {
    size_t& bytes = work_.frontier_bytes.emplace_back();
    for (const auto& [name, value] : values) {
      bytes += value.tensor.bytes().size();
      work_.elements[name] = static_cast<double>(value.tensor.size());
    }
    const Layer* layer = steps_[step].layer;
    if (layer && layer->role == Role::kProduct) {
      work_.multiplications[layer - network_.layers.data()] =
          work_.elements[layer->output()] *
          Depth(network_.index, *layer, values);
    }
    return absl::OkStatus();
  });
}

}  // namespace quantd
