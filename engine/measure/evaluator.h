#ifndef QUANTD_ENGINE_MEASURE_EVALUATOR_H_
#define QUANTD_ENGINE_MEASURE_EVALUATOR_H_

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "engine/data/datasets.h"
#include "engine/measure/sensitivity.h"
#include "engine/measure/steps.h"
#include "engine/metrics/scores.h"
#include "engine/plan/plan.h"

namespace quantd {

// A float model as layers, with the one way to try a plan on it: as a whole, or
// one layer alone.
class Evaluator {
 public:
  // It can try `widest`, and any plan whose integer layers are among those. The
  // other arguments must outlive it.
  Evaluator(Network network, const Plan& widest, const Criteria& criteria,
            const Datasets& data, const SampleRunner& runner);

  const Network& network() const { return network_; }
  // The float model's. It watches each grid, and the operands and the output of
  // each analysed layer.
  const Executor& executor() const { return executor_; }
  const Criteria& criteria() const { return criteria_; }
  const Datasets& data() const { return data_; }
  const SampleRunner& runner() const { return runner_; }

  // An executor for statistics, which also watches `more`. Under the preset
  // fast, it computes in bfloat16 if that is faster here and agrees with
  // float32 on a few samples. Else it is null.
  absl::StatusOr<std::unique_ptr<Executor>> Rough(
      absl::flat_hash_set<std::string> more = {}) const;

  // Without calibration samples, there are at least random ones to evaluate on.
  const SampleSet& AnySamples() const {
    return data_.calibration.size() > 0 ? data_.calibration : data_.evaluation;
  }
  // The first calibration samples. The rest are left to try plans on.
  SampleSet FittingSamples() const;
  // Those others, unless there are too few.
  SampleSet UnusedSamples() const;

  // Samples, with the float model's outputs for the first of them.
  struct Reference {
    SampleSet samples;
    std::vector<Outputs> outputs;
  };
  // Takes as many samples as it has room to keep the outputs of, but no fewer
  // than `least`: for the others the float model runs in every trial.
  absl::StatusOr<Reference> Record(const SampleSet& samples,
                                   size_t least) const;
  absl::StatusOr<Scores> Score(const Plan& plan,
                               const Reference& reference) const;
  absl::StatusOr<Scores> Score(const Model& changed,
                               const Reference& reference) const;

  // Runs each layer alone on the float model's values, and keeps its SQNR for
  // OwnSqnrDb. Both take a plan for the executor.
  absl::Status TryAlone(const Plan& plan, std::span<const Layer* const> layers,
                        const SampleSet& samples);
  // Nothing unless the layer has been tried just as the plan has it.
  std::optional<double> OwnSqnrDb(const Plan& plan, const Layer& layer) const;

  // Scores a plan on unused samples.
  absl::StatusOr<Scores> Try(const Plan& plan);

  // What each rounding does to the outputs. It is measured on the first call,
  // so later plans may round less than the first, but not more.
  absl::StatusOr<const Sensitivity*> SensitivityOf(
      const Plan& plan, const StatisticsByTensor& statistics);
  bool HasSensitivity() const { return sensitivity_.has_value(); }
  absl::StatusOr<BackwardPass> Backward();
  // As many of the samples as the preset's effort allows for either.
  absl::StatusOr<SampleSet> Affordable(const SampleSet& samples);

  // Whether the model may run in steps, which copy its weights.
  bool HasSteps() const;
  // They are made, and their work measured, on the first call.
  absl::StatusOr<const Steps*> InSteps();
  void ReleaseSteps() { steps_.reset(); }

 private:
  // Equal for two plans if a trial of the layer would give the same result.
  using TrialKey = std::tuple<std::string, LayerChoice, std::vector<Grid>>;
  static TrialKey KeyOf(const Plan& plan, const Layer& layer);

  absl::StatusOr<const Reference*> Unused();

  const Network network_;
  const absl::flat_hash_set<std::string> watched_;
  const Executor executor_;
  const Criteria& criteria_;
  const Datasets& data_;
  const SampleRunner& runner_;
  std::map<TrialKey, double> own_sqnr_db_;
  std::optional<Steps> steps_;
  std::optional<Reference> unused_;
  std::optional<Sensitivity> sensitivity_;
};

// Whether the layer's output is compared with the float model's.
inline bool IsAnalysed(const Layer& layer, const LayerChoice& choice) {
  return !layer.output().empty() &&
         (layer.role == Role::kProduct || !layer.weights.empty() ||
          choice.IsInteger());
}

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_EVALUATOR_H_
