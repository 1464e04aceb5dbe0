#ifndef QUANTD_ENGINE_QUANTIZE_PLAN_INDEX_H_
#define QUANTD_ENGINE_QUANTIZE_PLAN_INDEX_H_

#include <string>

#include "absl/container/flat_hash_map.h"
#include "engine/quantize/rules.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// A finished plan, by name. The plan must outlive it.
struct PlanIndex {
  explicit PlanIndex(const v1::Plan& plan)
      : options(plan.options()),
        rules(RulesFor(options)),
        format(options.format()) {
    for (const v1::TensorPlan& grid : plan.activations()) {
      activations[grid.name()] = &grid;
    }
    for (const v1::LayerPlan& layer : plan.layers()) {
      layers[layer.name()] = &layer;
    }
  }

  const v1::Options& options;
  Rules rules;
  v1::Format format;  // Any plan can also be simulated.
  absl::flat_hash_map<std::string, const v1::TensorPlan*> activations;
  absl::flat_hash_map<std::string, const v1::LayerPlan*> layers;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_QUANTIZE_PLAN_INDEX_H_
