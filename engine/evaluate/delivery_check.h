#ifndef QUANTD_ENGINE_EVALUATE_DELIVERY_CHECK_H_
#define QUANTD_ENGINE_EVALUATE_DELIVERY_CHECK_H_

#include "absl/status/status.h"
#include "engine/evaluate/output_tally.h"
#include "engine/job.h"
#include "engine/model_files.h"
#include "engine/runtime/stock_model.h"

namespace quantd {

// What the check must know of a model's layers.
struct Traits {
  bool can_saturate;  // Whether it has weights that need VNNI on x86.
  bool has_dynamic_ranges;
  std::vector<ClassAxis> class_axes;
};

// Runs the bytes that will be returned in ONNX Runtime, and adds the outputs'
// figures, the layers that were fused and the latency to the report. Gives the
// drop as CheckOutputs does.
absl::StatusOr<std::optional<Drop>> CheckDelivery(const StockModel& original,
                                                  const ModelFiles& files,
                                                  const Model& realized,
                                                  const Traits& traits,
                                                  const Job& job);

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_DELIVERY_CHECK_H_
