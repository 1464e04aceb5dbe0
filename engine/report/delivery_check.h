#ifndef QUANTD_ENGINE_REPORT_DELIVERY_CHECK_H_
#define QUANTD_ENGINE_REPORT_DELIVERY_CHECK_H_

#include "engine/search/search.h"

namespace quantd {

// What the check must know of a model, from when its layers were at hand.
struct Delivery {
  Criteria criteria;
  bool can_saturate;  // Whether it has weights that need VNNI.
  bool has_dynamic_ranges;
  // If the model has float16 layers: as RoundedAsHalf gives it.
  std::optional<ModelFiles> rounded_as_half;
};

// Runs the bytes that will be returned in ONNX Runtime, and adds the outputs'
// figures, the verdict, the layers that were fused and the latency to the
// report, which must have the sizes. Gives the SQNR of the worst output.
absl::StatusOr<double> CheckDelivery(const StockModel& original,
                                     const ModelFiles& files,
                                     const Model& realized,
                                     const Delivery& delivery, const Job& job);

// The part of that which any two models can have: figures and the verdict.
// `timed` stands for the candidate in the measure of speed, or is null for
// none.
absl::StatusOr<double> CheckOutputs(const StockModel& original,
                                    const RunSample& candidate,
                                    const StockModel* timed, Criteria criteria,
                                    const SampleSet& samples,
                                    const SampleRunner& runner,
                                    v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REPORT_DELIVERY_CHECK_H_
