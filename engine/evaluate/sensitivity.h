#ifndef QUANTD_ENGINE_EVALUATE_SENSITIVITY_H_
#define QUANTD_ENGINE_EVALUATE_SENSITIVITY_H_

#include <span>

#include "absl/status/status.h"
#include "engine/evaluate/layer_analysis.h"
#include "engine/evaluate/layer_rows.h"

namespace quantd {

// For each row that has an error of its own, runs the whole model twice on a
// few samples: with only that layer quantized, and with only that layer in
// float. The other grids stay as the plan has them.
absl::Status MeasureSensitivity(const Subject& subject, const v1::Plan& plan,
                                const SampleSet& samples,
                                std::span<LayerRow> rows);

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_SENSITIVITY_H_
