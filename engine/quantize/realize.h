#ifndef QUANTD_ENGINE_QUANTIZE_REALIZE_H_
#define QUANTD_ENGINE_QUANTIZE_REALIZE_H_

#include "absl/status/statusor.h"
#include "engine/graph/model.h"
#include "engine/quantize/plan_index.h"

namespace quantd {

// Writes a plan, in its format, into the prepared float model that it was made
// for. Every layer's output keeps its name, so the two models can be compared
// value by value; nodes that serve only that go with the dead code.
absl::StatusOr<Model> Realize(Model model, const PlanIndex& plan);

// Turns a realized model from what the executor runs into what users get.
void FinishForDelivery(const v1::Options& options, Model& realized);

}  // namespace quantd

#endif  // QUANTD_ENGINE_QUANTIZE_REALIZE_H_
