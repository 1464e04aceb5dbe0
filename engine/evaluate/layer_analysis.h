#ifndef QUANTD_ENGINE_EVALUATE_LAYER_ANALYSIS_H_
#define QUANTD_ENGINE_EVALUATE_LAYER_ANALYSIS_H_

#include <span>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "engine/data/sample_runner.h"
#include "engine/quantize/layers.h"
#include "engine/refine/screen.h"
#include "engine/runtime/executor.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// The layer outputs that the analysis compares under this plan or any stricter.
absl::flat_hash_set<std::string> AnalysedValues(std::span<const Layer> layers,
                                                const v1::Plan& plan);

// Runs the float and the realized model in quantd's executor on a few of the
// samples, and adds a row for each layer to the report. `float_executor` must
// watch AnalysedValues.
absl::Status AnalyseLayers(const Executor& float_executor,
                           const Model& realized, std::span<const Layer> layers,
                           const v1::Plan& plan, const OwnErrors& own_errors,
                           const SampleSet& samples, const SampleRunner& runner,
                           v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_LAYER_ANALYSIS_H_
