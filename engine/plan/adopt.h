#ifndef QUANTD_ENGINE_PLAN_ADOPT_H_
#define QUANTD_ENGINE_PLAN_ADOPT_H_

#include "absl/status/statusor.h"
#include "engine/network/network.h"
#include "engine/plan/plan.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// Makes a user's plan, which may have been edited or made for other weights,
// safe to realize on the network. Refuses it with the first thing that does not
// fit. Weights that have changed get new scales, and `retrained` counts them.
absl::StatusOr<Plan> AdoptPlan(const Network& network, const v1::Plan& saved,
                               int& retrained);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_ADOPT_H_
