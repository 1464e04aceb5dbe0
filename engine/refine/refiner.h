#ifndef QUANTD_ENGINE_REFINE_REFINER_H_
#define QUANTD_ENGINE_REFINE_REFINER_H_

#include "absl/status/status.h"
#include "engine/calibrate/choose_scales.h"
#include "engine/evaluate/layer_analysis.h"
#include "engine/evaluate/layer_trials.h"
#include "engine/job.h"
#include "engine/plan/identity.h"

namespace quantd {

// Whether the network is small enough for the refinements that go step by step.
bool CanRunInSteps(const Network& network);

// Whether the options ask for any of those.
bool AsksForRefinement(const v1::Options& options);

// A plan and what goes with it.
struct Draft {
  // Makes the plan again from the vetoes and the factors, without refined
  // weights.
  void Replan(const Network& network, const StatisticsByTensor& statistics);

  WeightDigests digests;
  Vetoes vetoes;
  RangeFactors range_factors;
  v1::Plan plan;
  v1::RefinedWeights weights;
  OwnErrors own_errors;
};

// The refine stage: screens layers, searches ranges, refines weights, and moves
// layers to float until the requirements and the goal are met, or for speed. It
// sees only calibration samples, so the final check is on ones that it has not
// used.
absl::Status Refine(const Subject& subject,
                    const StatisticsByTensor& statistics, const Job& job,
                    Draft& draft);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_REFINER_H_
