#ifndef QUANTD_ENGINE_SEARCH_SEARCH_H_
#define QUANTD_ENGINE_SEARCH_SEARCH_H_

#include <algorithm>
#include <map>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/base/stage_clock.h"
#include "engine/config/selection.h"
#include "engine/data/datasets.h"
#include "engine/data/sample_runner.h"
#include "engine/lower/stage_dumps.h"
#include "engine/measure/evaluator.h"
#include "engine/methods/method.h"

namespace quantd {

// What the stages of one quantization share.
struct Job {
  const Datasets& data;
  const Criteria& criteria;
  const SampleRunner& runner;
  StageClock& clock;
  StageDumps& dumps;
  v1::Report& report;  // Its options are resolved, and it has the float size.
  // Whether to measure each layer's share of the error even if no method does.
  bool explains = false;
};

// A finished plan, with the evaluator of the model that it is for.
struct Planned {
  std::unique_ptr<Evaluator> evaluator;
  Plan plan;
  // By the layer's id, as LayerReport.error_share. Empty if nothing measured
  // them.
  std::map<std::string, double> error_shares;
};

// The stages from partition to refine. The prepared model gets the plan's
// rescalings, and must outlive the result. Only calibration samples are used,
// so the final check is on ones that the search has not seen.
absl::StatusOr<Planned> SearchForPlan(Model& prepared,
                                      const Selection& selection,
                                      const Job& job);

// The parts of the stage refine. Each leaves the candidate with a finished
// plan.

// Runs the methods of one phase in turn, and keeps each proposal that helps.
absl::Status RunMethods(Phase phase, Evaluator& evaluator, Candidate& candidate,
                        const Job& job);

// Of float's time. The cost model may be out by the rest.
inline constexpr double kSureGain = 0.88;

// Computes in float, unless integers are predicted to take at most this share
// of float's time.
absl::Status KeepFasterThanFloat(double share, Evaluator& evaluator,
                                 Candidate& candidate, const Job& job);

// Gives 4-bit weights to the layers that lose the least by it, until the model
// is within max_size. Returns whether any got them.
absl::StatusOr<bool> FitToSize(Evaluator& evaluator, Candidate& candidate,
                               const Job& job);

// Moves layers toward float until the requirements and the goal are met.
absl::Status MeetAims(Evaluator& evaluator, Candidate& candidate,
                      const Job& job);

inline bool HasFallback(const Network& network) {
  return std::ranges::any_of(
      network.layers, [](const Layer& layer) { return layer.scheme.fallback; });
}

inline bool CanRefine(const Evaluator& evaluator) {
  return evaluator.data().has_real_calibration && evaluator.HasSteps();
}

// Whether the preset searches unasked.
inline bool Searches(const v1::Options& options) {
  return options.preset() == v1::PRESET_DEFAULT ||
         options.preset() == v1::PRESET_BEST;
}

// The most time that a plan may be predicted to take, if nothing requires more.
double MostTime(const Network& network, const Workload& work);

}  // namespace quantd

#endif  // QUANTD_ENGINE_SEARCH_SEARCH_H_
