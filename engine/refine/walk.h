#ifndef QUANTD_ENGINE_REFINE_WALK_H_
#define QUANTD_ENGINE_REFINE_WALK_H_

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/refine/steps.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// Takes samples through the float and the quantized model side by side, and
// refines each product of the main graph on what reaches it in both, so that it
// answers for the layers before it as they really are. Where activations are
// large it holds few samples, and it brings in more as they shrink.
absl::StatusOr<v1::RefinedWeights> RefineWeights(const Steps& steps,
                                                 const Workload& work,
                                                 const v1::Plan& plan,
                                                 const SampleSet& samples,
                                                 const SampleRunner& runner);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_WALK_H_
