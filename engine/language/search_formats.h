// Chooses the matrices' formats, and fits them.
#ifndef QUANTD_ENGINE_LANGUAGE_SEARCH_FORMATS_H_
#define QUANTD_ENGINE_LANGUAGE_SEARCH_FORMATS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/stage_clock.h"
#include "engine/language/delivery.h"
#include "engine/language/fit_blocks.h"
#include "engine/language/rungs.h"

namespace quantd {

// What the stages of a layout's job share.
struct LanguageJob {
  const Layout& layout;
  std::span<const WeightMatrix> matrices;
  std::span<const Rungs> rungs;
  const v1::Options& options;
  const Scratch& scratch;
  const SampleRunner& runner;
  StageClock& clock;
};

struct Searched {
  Fit fit;
  DeliveredParts delivered;
  std::vector<double> losses;  // As predicted, for each matrix.
  size_t tuning_windows = 0;
};

// How much calibration data is worth its time, as in CostOf.
int64_t CalibrationCost(const LanguageJob& job);

// Refuses a max_size that not even the smallest formats meet.
absl::Status CheckMaxSize(const Layout& layout,
                          std::span<const WeightMatrix> matrices,
                          std::span<const Rungs> rungs,
                          const v1::Options& options);

// With max_size, the most exact model of that size. With a required accuracy,
// the smallest one that meets it on windows that it was not fitted to. Else the
// finest formats, or at 4 bits the best use of their bytes. `judged_windows` is
// how many the verdict will rest on.
absl::StatusOr<Searched> SearchFormats(const LanguageJob& job,
                                       std::span<const Window> windows,
                                       size_t judged_windows);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_SEARCH_FORMATS_H_
