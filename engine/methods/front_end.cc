// Leaves exact the layers that turn a waveform into a spectrogram. Their own
// outputs look fine in integers, but what follows lifts the faint bands, and
// with them the noise.
#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/graph/linear.h"
#include "engine/graph/match.h"
#include "engine/graph/operators.h"
#include "engine/methods/method.h"

namespace quantd {
namespace {

constexpr int64_t kMinTaps = 8;
constexpr int kMaxDistance = 12;

// Whether the value goes into such an operator before any product or ReLU.
bool Reaches(const GraphIndex& index, const std::string& value,
             const std::function<bool(const Node&)>& is_it) {
  std::set<std::string> values = {value};
  for (int distance = 0; distance < kMaxDistance; ++distance) {
    std::set<std::string> next;
    for (const std::string& read : values) {
      for (const Node* node : index.Consumers(read)) {
        if (is_it(*node)) return true;
        if (!Has(*node, Trait::kProduct) && !node->Is("Relu") &&
            !node->Is("Shape")) {
          next.insert(node->outputs[0]);
        }
      }
    }
    values = std::move(next);
  }
  return false;
}

// A bank of filters on one signal, whose bands are then taken by their power or
// are each normalized.
bool IsFilterBank(const GraphIndex& index, const Layer& layer) {
  const std::optional<Linear> linear = Linear::Of(index, *layer.node);
  if (!linear || linear->is_matrix || linear->inputs() > 2 ||
      linear->taps < kMinTaps ||
      std::ranges::count(linear->weights->shape(), linear->taps) == 0) {
    return false;
  }
  const OperatorSet levelling(
      "Abs GroupNormalization InstanceNormalization LayerNormalization Pow "
      "ReduceL2");
  return Reaches(index, layer.node->outputs[0], [&](const Node& node) {
    return levelling.Has(node) ||
           (node.Is("Mul") && node.inputs[0] == node.inputs[1]);
  });
}

// A Fourier basis as a matrix, or the weights of mel bands.
bool LeadsToLogarithm(const GraphIndex& index, const Layer& layer) {
  return Reaches(index, layer.node->outputs[0], [&](const Node& node) {
    // The logarithm of a probability ends a model.
    return node.Is("Log") && !index.IsOutput(node.outputs[0]);
  });
}

}  // namespace

Proposal SpareFrontEnd(Candidate candidate, Evaluator& evaluator) {
  const Network& network = evaluator.network();
  absl::flat_hash_map<const Node*, const Layer*> products;
  for (const Layer& layer : network.layers) {
    if (layer.role == Role::kProduct) products[layer.node] = &layer;
  }
  // By value, the most products on a way to it. A front end has up to two.
  absl::flat_hash_map<std::string, int> depths;
  bool has_found = false;
  for (const Node* node : network.index.Nodes()) {
    int depth = 0;
    for (const std::string& input : node->inputs) {
      depth = std::max(depth, depths[input]);
    }
    if (const auto found = products.find(node); found != products.end()) {
      const Layer& layer = *found->second;
      if (layer.scheme.fallback && !layer.weights.empty() &&
          candidate.plan[layer].IsQuantized() &&
          ((depth == 0 && IsFilterBank(network.index, layer)) ||
           (depth < 2 && LeadsToLogarithm(network.index, layer)))) {
        candidate.vetoes[layer.id()] = {
            "it is a waveform's front end, whose faintest bands count as much "
            "as its loudest",
            Rung::kFloat};
        has_found = true;
      }
      ++depth;
    }
    for (const std::string& output : node->outputs) {
      if (!output.empty()) depths[output] = depth;
    }
  }
  if (!has_found) return std::nullopt;
  return candidate;
}

}  // namespace quantd
