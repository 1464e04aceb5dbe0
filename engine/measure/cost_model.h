#ifndef QUANTD_ENGINE_MEASURE_COST_MODEL_H_
#define QUANTD_ENGINE_MEASURE_COST_MODEL_H_

#include <cstdint>

#include "engine/measure/steps.h"
#include "engine/plan/plan.h"

namespace quantd {

// Predicts how long a plan's model takes in its target's runtime. It uses no
// clock, so that the same request gives the same model.

// Raise it with every change to the formula or to a target's costs.
inline constexpr uint32_t kCostModelVersion = 1;

// In float multiplications. Layers inside subgraphs do not count.
double PredictedTime(const Network& network, const Workload& work,
                     const Plan& plan);
double PredictedFloatTime(const Network& network, const Workload& work);

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_COST_MODEL_H_
