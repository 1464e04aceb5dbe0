#ifndef QUANTD_ENGINE_REFINE_CHOOSE_RESCALINGS_H_
#define QUANTD_ENGINE_REFINE_CHOOSE_RESCALINGS_H_

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/quantize/network.h"
#include "engine/refine/rescale.h"

namespace quantd {

// Equalizes and smooths, as the options say, by a pass over some of the
// samples. `outline` is an annotated plan.
absl::StatusOr<Rescalings> ChooseRescalings(const Network& network,
                                            const v1::Plan& outline,
                                            const SampleSet& samples,
                                            const SampleRunner& runner);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_CHOOSE_RESCALINGS_H_
