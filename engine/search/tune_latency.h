#ifndef QUANTD_ENGINE_SEARCH_TUNE_LATENCY_H_
#define QUANTD_ENGINE_SEARCH_TUNE_LATENCY_H_

#include <functional>

#include "absl/status/statusor.h"
#include "engine/methods/method.h"
#include "engine/runtime/stock_model.h"

namespace quantd {

// How many times as fast as the first model the second is.
using Race =
    std::function<absl::StatusOr<double>(const StockModel&, const StockModel&)>;

// Vetoes the stretches of layers that are faster in float. Gives whether there
// were any, and then the plan is a new one.
absl::StatusOr<bool> TuneLatency(const Race& race, Candidate& candidate);

}  // namespace quantd

#endif  // QUANTD_ENGINE_SEARCH_TUNE_LATENCY_H_
