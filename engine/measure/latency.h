#ifndef QUANTD_ENGINE_MEASURE_LATENCY_H_
#define QUANTD_ENGINE_MEASURE_LATENCY_H_

#include <optional>

#include "absl/status/status.h"
#include "engine/data/sample_set.h"
#include "engine/metrics/metric.h"
#include "engine/runtime/stock_model.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// Unless `repeat` is set, models that would have to load more again are not
// timed.
inline constexpr uint64_t kMaxBytesToTime = uint64_t{1} << 30;

// Times both models in turns on a sample, as the report's options say.
// Gives the figure latency_ratio, if it has timed them.
absl::StatusOr<std::optional<Figure>> MeasureLatency(
    const StockModel& reference, const StockModel& candidate,
    const Sample& sample, v1::Report& report);

// How many times as fast `second` is, by the median of many turns.
absl::StatusOr<double> Speedup(const StockModel& first,
                               const StockModel& second, const Sample& sample);

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_LATENCY_H_
