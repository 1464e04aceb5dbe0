#ifndef QUANTD_ENGINE_REFINE_RANGE_SEARCH_H_
#define QUANTD_ENGINE_REFINE_RANGE_SEARCH_H_

#include "absl/status/statusor.h"
#include "engine/calibrate/choose_scales.h"
#include "engine/data/sample_runner.h"
#include "engine/refine/steps.h"

namespace quantd {

// Tries a narrower and a wider range for each activation alone, and keeps one
// that is clearly better for the model's outputs. A tensor's own error cannot
// tell whether its rare large values are noise or the whole signal.
absl::StatusOr<RangeFactors> SearchRanges(const Steps& steps,
                                          const Workload& work,
                                          const StatisticsByTensor& statistics,
                                          const Vetoes& vetoes,
                                          const SampleSet& samples,
                                          const SampleRunner& runner);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_RANGE_SEARCH_H_
