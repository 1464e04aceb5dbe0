#include "engine/measure/layer_rows.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "engine/network/composites.h"
#include "engine/plan/plan.h"

namespace quantd {

std::vector<LayerRow> DescribeLayers(const Network& network, const Plan& plan) {
  absl::flat_hash_map<const Node*, std::string> kinds;
  for (const Composite& composite : FindComposites(network.index)) {
    for (const Node* node : composite.nodes) kinds[node] = composite.kind;
  }
  std::vector<LayerRow> rows;
  for (const Layer& layer : network.layers) {
    const LayerChoice& choice = plan[layer];
    // Moving floats about is nothing to explain, nor is a node that a pass
    // added.
    if (choice.precision == v1::PRECISION_FLOAT &&
        ((Has(*layer.node, Trait::kMovesElements) && layer.weights.empty()) ||
         layer.node->origins.empty())) {
      continue;
    }
    v1::LayerReport& row = rows.emplace_back(&layer).report;
    row.set_name(layer.id());
    row.set_op_type(layer.node->op);
    row.set_precision(choice.float16 && !choice.IsQuantized()
                          ? v1::PRECISION_FLOAT16
                          : choice.precision);
    row.set_reason(choice.reason);
    row.set_composite(kinds[layer.node]);
    for (const Node* node : layer.Nodes()) {
      for (const std::string& origin : node->origins) {
        if (origin != layer.id()) row.add_fused_nodes(origin);
      }
    }
    if (!choice.weights.empty()) {
      row.set_weight_bits(choice.weights[0].Bits());
    }
    const bool rounds_blocks = layer.IsDense() && !choice.weights.empty() &&
                               choice.weights[0].HasPackedBlocks() &&
                               !choice.float_input;
    if (choice.dynamic_range || rounds_blocks) row.set_input_bits(8);
    if (choice.inputs.empty() && !choice.outputs.empty()) {
      row.set_weight_bits(plan.activations.at(choice.outputs[0]).Bits());
    }
    if (choice.inputs.empty()) continue;
    row.set_input_bits(plan.target().rounds_everything && plan.IsWide(choice)
                           ? 16
                           : plan.InputOf(choice)->Bits());
    row.set_float8(plan.InputOf(choice)->IsFloat8());
    for (const auto* tensors : {&choice.inputs, &choice.outputs}) {
      for (const std::string& tensor : *tensors) {
        if (std::ranges::count(row.rounded_tensors(), tensor) == 0) {
          row.add_rounded_tensors(tensor);
        }
      }
    }
  }
  return rows;
}

}  // namespace quantd
