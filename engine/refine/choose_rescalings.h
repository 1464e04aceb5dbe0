#ifndef QUANTD_ENGINE_REFINE_CHOOSE_RESCALINGS_H_
#define QUANTD_ENGINE_REFINE_CHOOSE_RESCALINGS_H_

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/quantize/network.h"
#include "engine/refine/rescale.h"

namespace quantd {

// Equalizes and smooths, as the options say, by a pass over some of the
// samples. `outline` is an annotated plan. Factors are dropped if on other
// samples they would change the float outputs enough to matter at `aim_db`.
absl::StatusOr<Rescalings> ChooseRescalings(const Network& network,
                                            const v1::Plan& outline,
                                            double aim_db,
                                            const SampleSet& samples,
                                            const SampleRunner& runner);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_CHOOSE_RESCALINGS_H_
