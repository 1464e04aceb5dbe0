#ifndef QUANTD_ENGINE_PLAN_PLANNER_H_
#define QUANTD_ENGINE_PLAN_PLANNER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "engine/evaluate/layer_trials.h"
#include "engine/instructions.h"
#include "engine/job.h"
#include "engine/quantize/network.h"
#include "engine/runtime/executor.h"

namespace quantd {

// A finished plan, and what was made on the way that later stages need too.
struct Planned {
  Network network;
  v1::Plan plan;
  v1::RefinedWeights weights;
  std::unique_ptr<Executor> executor;  // The float model's; see WatchedValues.
  OwnErrors own_errors;
};

// The stages from partition to refine, or the user's plan in their place. The
// prepared model gets the plan's rescalings, and must outlive the result.
absl::StatusOr<Planned> Plan(Model& prepared, const Selection& selection,
                             const Instructions& asked, const Job& job);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_PLANNER_H_
