#ifndef QUANTD_ENGINE_SEARCH_SEARCH_H_
#define QUANTD_ENGINE_SEARCH_SEARCH_H_

#include <algorithm>
#include <memory>

#include "engine/base/stage_clock.h"
#include "engine/lower/stage_dumps.h"
#include "engine/methods/method.h"

namespace quantd {

// What the stages of one quantization share.
struct Job {
  const Datasets& data;
  const SampleRunner& runner;
  StageClock& clock;
  StageDumps& dumps;
  v1::Report& report;  // Its options are resolved.
};

// A finished plan, with the evaluator of the model that it is for.
struct Planned {
  std::unique_ptr<Evaluator> evaluator;
  Plan plan;
};

// The stages from partition to refine. The prepared model gets the plan's
// rescalings, and must outlive the result. Only calibration samples are used,
// so the final check is on ones that the search has not seen.
absl::StatusOr<Planned> SearchForPlan(Model& prepared,
                                      const Selection& selection,
                                      const Job& job);

// Runs the methods of one phase in turn, and keeps what each proposes.
absl::Status RunMethods(Phase phase, Evaluator& evaluator,
                        Candidate& candidate);

// Moves layers toward float until the requirements and the goal are met.
absl::Status MeetAims(Evaluator& evaluator, Candidate& candidate,
                      v1::Report& report);

inline bool HasFallback(const Network& network) {
  return std::ranges::any_of(
      network.layers, [](const Layer& layer) { return layer.scheme.fallback; });
}

}  // namespace quantd

#endif  // QUANTD_ENGINE_SEARCH_SEARCH_H_
