// Measures what one rounding alone does to the model's outputs. Such noises are
// small and unrelated, so they add, and one measurement of each predicts any
// plan.
#ifndef QUANTD_ENGINE_REFINE_NOISE_PROBE_H_
#define QUANTD_ENGINE_REFINE_NOISE_PROBE_H_

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/refine/steps.h"
#include "engine/runtime/difference.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// A change to the float model's values after one step has run.
struct Disturbance {
  size_t step;
  std::function<absl::Status(Frontier&)> apply;
};

// By output of the model, for two runs that have ended.
absl::StatusOr<std::vector<Difference>> CompareOutputs(const Graph& graph,
                                                       const Frontier& expected,
                                                       const Frontier& actual);

// The activations of the main graph that have a grid of their own choosing,
// each with those that inherit it from it.
std::map<std::string, std::vector<std::string>> GridFamilies(
    const Network& network, const v1::Plan& plan);

// Rounds one such activation as the plan does. The plan must outlive the
// result.
Disturbance RoundingOf(const Steps& steps, const v1::Plan& plan,
                       const std::string& tensor);

// For each disturbance, the sum over the outputs of noise over signal. It uses
// as many of the samples as the preset's effort allows.
absl::StatusOr<std::vector<double>> MeasureNoise(
    const Steps& steps, const Workload& work,
    std::span<const Disturbance> disturbances, const SampleSet& samples,
    const SampleRunner& runner);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_NOISE_PROBE_H_
