// Turns plans into the messages that are saved, and back.
#ifndef QUANTD_ENGINE_PLAN_SAVED_FORM_H_
#define QUANTD_ENGINE_PLAN_SAVED_FORM_H_

#include <string_view>

#include "engine/data/sample_runner.h"
#include "engine/network/network.h"
#include "engine/plan/plan.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

v1::TensorPlan ToMessage(const Grid& grid);
Grid FromMessage(const v1::TensorPlan& message);
Rescalings RescalingsOf(const v1::Plan& message);

// It checks only that no activation is listed twice: see AdoptPlan.
absl::StatusOr<Plan> FromMessage(const v1::Plan& message);

// Adds the signatures, and the digests of the weights. The fitted weights leave
// the plan for `weights_file`, which stays empty if there are none.
absl::StatusOr<v1::Plan> SavePlan(const Network& network,
                                  const SampleRunner& runner, Plan& plan,
                                  SharedBytes& weights_file);

// Moves the store into a file. `saved` has the network's layers, in order.
SharedBytes SaveFittedWeights(const Network& network, const v1::Plan& saved,
                              WeightStore store);

// Reads that file into a plan that has been adopted. Leaves out the layers
// whose grids or constants are no longer those that were fitted, and returns
// whether there were any.
absl::StatusOr<bool> AdoptFittedWeights(const Network& network,
                                        std::string_view file,
                                        std::string_view sha256, Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_SAVED_FORM_H_
