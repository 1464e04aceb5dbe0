#ifndef QUANTD_ENGINE_QUANTIZE_REALIZE_H_
#define QUANTD_ENGINE_QUANTIZE_REALIZE_H_

#include <string>

#include "absl/container/flat_hash_map.h"
#include "engine/graph/model.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// A finished plan, by name. The plan must outlive it.
struct PlanIndex {
  explicit PlanIndex(const v1::Plan& plan);

  absl::flat_hash_map<std::string, const v1::TensorPlan*> activations;
  absl::flat_hash_map<std::string, const v1::LayerPlan*> layers;
};

// Writes a plan into the prepared float model that it was made for, as
// QuantizeLinear and DequantizeLinear nodes. Every layer's output keeps its
// name, so the two models can be compared value by value.
Model Realize(Model model, const PlanIndex& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_QUANTIZE_REALIZE_H_
