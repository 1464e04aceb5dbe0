// Measures what one rounding alone does to the model's outputs. Such noises are
// small and unrelated, so they add, and one measurement of each predicts any
// plan.
#ifndef QUANTD_ENGINE_MEASURE_NOISE_PROBE_H_
#define QUANTD_ENGINE_MEASURE_NOISE_PROBE_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/measure/steps.h"
#include "engine/plan/plan.h"

namespace quantd {

// The activations of the main graph that have a grid of their own choosing,
// each with those that inherit it from it.
std::map<std::string, std::vector<std::string>> GridFamilies(
    const Network& network, const Plan& plan);

// Rounds one such activation as the plan does. The plan must outlive the
// result.
Disturbance RoundingOf(const Steps& steps, const Plan& plan,
                       const std::string& tensor);

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_NOISE_PROBE_H_
