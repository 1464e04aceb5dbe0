#ifndef QUANTD_ENGINE_MEASURE_LAYER_ANALYSIS_H_
#define QUANTD_ENGINE_MEASURE_LAYER_ANALYSIS_H_

#include <string>

#include "absl/status/status.h"
#include "engine/measure/evaluator.h"
#include "engine/plan/plan.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// Runs the float and the realized model in quantd's executor on a few of the
// samples, and adds the layers and the ranges to the report. `fitted`
// is the float model that was realized.
absl::Status AnalyseLayers(const Evaluator& evaluator, const Plan& plan,
                           const Model& fitted, const Model& realized,
                           v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_LAYER_ANALYSIS_H_
