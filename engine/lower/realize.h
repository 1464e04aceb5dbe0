#ifndef QUANTD_ENGINE_LOWER_REALIZE_H_
#define QUANTD_ENGINE_LOWER_REALIZE_H_

#include "absl/status/statusor.h"
#include "engine/graph/model.h"
#include "engine/plan/plan.h"

namespace quantd {

// Writes a plan, in its format or `simulated`, into the prepared float model
// that it was made for. Every layer's output keeps its name, so the two models
// can be compared value by value; nodes that serve only that go with the dead
// code.
absl::StatusOr<Model> Realize(Model model, const Plan& plan,
                              bool simulated = false);

// Gives the plan's fitted layers new float constants, which round to the fitted
// integers. The model may be a part of the plan's.
Model WithFittedWeights(Model model, const Plan& plan,
                        const WeightStore& fitted);

// The same grids, as the executor runs them best. For one, oneDNN's kernels
// need uint8 for int8 activations.
Plan ForExecutor(Plan plan);

// Turns a realized model from what the executor runs into what users get.
void FinishForDelivery(const v1::Options& options, Model& realized);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_REALIZE_H_
