#ifndef QUANTD_ENGINE_PLAN_PLANNER_H_
#define QUANTD_ENGINE_PLAN_PLANNER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "engine/evaluate/layer_trials.h"
#include "engine/job.h"
#include "engine/quantize/network.h"
#include "engine/runtime/executor.h"

namespace quantd {

// A finished plan, and what was made on the way that the analysis needs too.
struct Planned {
  v1::Plan plan;
  std::unique_ptr<Executor> executor;  // The float model's; see WatchedValues.
  OwnErrors own_errors;
};

// The stages from partition to refine.
absl::StatusOr<Planned> MakePlan(const Network& network, const Job& job);

// Takes the user's plan in their place.
absl::StatusOr<Planned> TakePlan(const Network& network, v1::Plan plan,
                                 const Job& job);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_PLANNER_H_
