#include "engine/quantize/ties.h"

#include <algorithm>
#include <map>

#include "engine/graph/equal_constants.h"
#include "engine/quantize/grids.h"
#include "engine/quantize/partition.h"

namespace quantd {

std::vector<Tie> FindTies(const GraphIndex& index, std::span<Layer> layers) {
  const std::map<std::string, Original> copies = FindCopies(index.model());
  std::map<std::string, Tie> by_original;
  for (size_t i = 0; i < layers.size(); ++i) {
    Layer& layer = layers[i];
    if (layer.weights.size() != 1) continue;
    const std::string& name = layer.node->inputs[layer.weights[0].position];
    layer.shares_weights = index.Consumers(name).size() > 1;
    const auto copy = copies.find(name);
    by_original[copy == copies.end() ? name : copy->second.name].push_back(i);
  }
  std::vector<Tie> ties;
  for (auto& [name, tie] : by_original) {
    if (tie.size() < 2) continue;
    for (const size_t i : tie) layers[i].shares_weights = true;
    ties.push_back(std::move(tie));
  }
  return ties;
}

void AgreeOnGrids(const Tie& tie, std::span<const Layer> layers,
                  v1::Plan& plan) {
  const bool keeps_floats = std::ranges::any_of(tie, [&](size_t i) {
    return plan.layers(i).precision() == v1::PRECISION_FLOAT;
  });
  // By the bits that were asked for: only the target's own limit is passed on.
  // Other operators that only store weights lay them out in their own way.
  const auto kind = [&](size_t i) {
    return std::pair(
        layers[i].scheme.weight_bits,
        layers[i].role == Role::kStorage && !layers[i].node->Is("Gather"));
  };
  std::map<std::pair<std::optional<int>, bool>, int> limits;
  uint32_t block_size = 0;
  for (const size_t i : tie) {
    for (const v1::TensorPlan& grid : plan.layers(i).weights()) {
      const int limit = grid.max() - grid.zero_point();
      int& least = limits.try_emplace(kind(i), limit).first->second;
      least = std::min(least, limit);
      block_size = std::max(block_size, grid.block_size());
    }
  }
  for (const size_t i : tie) {
    v1::LayerPlan& decided = *plan.mutable_layers(i);
    const bool is_lookup = layers[i].node->Is("Gather");
    if (keeps_floats && is_lookup && IsQuantized(decided)) {
      decided.set_precision(v1::PRECISION_FLOAT);
      decided.set_reason("a float layer has the same weights");
      decided.clear_weights();
    }
    for (v1::TensorPlan& grid : *decided.mutable_weights()) {
      SpanSymmetric(grid.type(), limits.at(kind(i)), grid);
      if (is_lookup && layers[i].scheme.block_size == block_size)
        grid.set_block_size(block_size);
    }
  }
}

}  // namespace quantd
