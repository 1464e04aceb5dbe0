#ifndef QUANTD_ENGINE_EVALUATE_DELIVERY_CHECK_H_
#define QUANTD_ENGINE_EVALUATE_DELIVERY_CHECK_H_

#include "absl/status/status.h"
#include "engine/job.h"
#include "engine/model_files.h"
#include "engine/runtime/stock_model.h"

namespace quantd {

// Runs the bytes that will be returned in ONNX Runtime, and adds the outputs'
// figures, the layers that were fused and the latency to the report.
// `can_saturate` is whether they have weights that need VNNI on x86.
absl::Status CheckDelivery(const StockModel& original, const ModelFiles& files,
                           const Model& realized, bool can_saturate,
                           const Job& job);

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_DELIVERY_CHECK_H_
