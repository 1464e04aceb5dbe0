#ifndef QUANTD_ENGINE_EVALUATE_FINAL_CHECK_H_
#define QUANTD_ENGINE_EVALUATE_FINAL_CHECK_H_

#include <span>

#include "absl/status/status.h"
#include "engine/data/sample_runner.h"
#include "engine/evaluate/output_tally.h"
#include "engine/runtime/stock_model.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// Runs both models on the samples, and adds the outputs' figures, the top-1
// accuracy, the check of tolerances and any warnings to the report.
// Gives the drop, if the options limit it and there is one.
absl::StatusOr<std::optional<Drop>> CheckOutputs(
    const StockModel& original, const StockModel& delivered,
    std::span<const Port> outputs, std::span<const ClassAxis> class_axes,
    const SampleSet& samples, const SampleRunner& runner, v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_FINAL_CHECK_H_
