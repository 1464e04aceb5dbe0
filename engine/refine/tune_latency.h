#ifndef QUANTD_ENGINE_REFINE_TUNE_LATENCY_H_
#define QUANTD_ENGINE_REFINE_TUNE_LATENCY_H_

#include <functional>

#include "absl/status/statusor.h"
#include "engine/quantize/network.h"
#include "engine/runtime/stock_model.h"

namespace quantd {

// Makes a plan with scales for these vetoes.
using Planner = std::function<v1::Plan(const Vetoes&)>;

// How many times as fast as the first model the second is.
using Race =
    std::function<absl::StatusOr<double>(const StockModel&, const StockModel&)>;

// Vetoes the stretches of layers that are faster in float. Gives whether there
// were any.
absl::StatusOr<bool> TuneLatency(const Network& network, const Planner& planner,
                                 const Race& race, Vetoes& vetoes);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_TUNE_LATENCY_H_
