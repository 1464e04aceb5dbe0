#ifndef QUANTD_ENGINE_PLAN_ADOPT_H_
#define QUANTD_ENGINE_PLAN_ADOPT_H_

#include "absl/status/statusor.h"
#include "engine/quantize/network.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// Makes a user's plan, which may have been edited or made for other weights,
// safe to realize on the network. Refuses it with the first thing that does not
// fit. Weights that have changed get new scales, and it returns how many.
absl::StatusOr<int> AdoptPlan(const Network& network, v1::Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_ADOPT_H_
