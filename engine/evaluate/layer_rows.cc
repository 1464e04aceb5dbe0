#include "engine/evaluate/layer_rows.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "engine/graph/composites.h"
#include "engine/quantize/grids.h"
#include "engine/quantize/plan_index.h"

namespace quantd {

std::vector<LayerRow> DescribeLayers(const Network& network,
                                     const v1::Plan& plan) {
  const PlanIndex grids(plan);
  absl::flat_hash_map<const Node*, std::string> kinds;
  for (const Composite& composite : FindComposites(network.index)) {
    for (const Node* node : composite.nodes) kinds[node] = composite.kind;
  }
  std::vector<LayerRow> rows;
  for (size_t i = 0; i < network.layers.size(); ++i) {
    const Layer& layer = network.layers[i];
    const v1::LayerPlan& decided = plan.layers(i);
    // Moving floats about is nothing to explain, nor is a node that a pass
    // added.
    if (decided.precision() == v1::PRECISION_FLOAT &&
        ((Rules().RoleOf(*layer.node) == Role::kMovement &&
          layer.weights.empty()) ||
         layer.node->origins.empty())) {
      continue;
    }
    v1::LayerReport& row = rows.emplace_back(i).report;
    row.set_name(decided.name());
    row.set_op_type(decided.op_type());
    row.set_precision(decided.precision());
    row.set_reason(decided.reason());
    row.set_composite(kinds[layer.node]);
    for (const Node* node : layer.Nodes()) {
      for (const std::string& origin : node->origins) {
        if (origin != decided.name()) row.add_fused_nodes(origin);
      }
    }
    if (!decided.weights().empty()) {
      row.set_weight_bits(BitsOf(decided.weights(0)));
    }
    const bool rounds_blocks = layer.IsDense() && !decided.weights().empty() &&
                               HasPackedBlocks(decided.weights(0)) &&
                               !decided.float_input();
    if (decided.dynamic_range() || rounds_blocks) row.set_input_bits(8);
    if (decided.inputs().empty()) continue;
    row.set_input_bits(BitsOf(*grids.activations.at(decided.inputs(0))));
    for (const auto* tensors : {&decided.inputs(), &decided.outputs()}) {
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
