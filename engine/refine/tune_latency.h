#ifndef QUANTD_ENGINE_REFINE_TUNE_LATENCY_H_
#define QUANTD_ENGINE_REFINE_TUNE_LATENCY_H_

#include <functional>

#include "absl/status/statusor.h"
#include "engine/data/sample_set.h"
#include "engine/quantize/network.h"

namespace quantd {

// Makes a plan with scales for these vetoes.
using Planner = std::function<v1::Plan(const Vetoes&)>;

// Times the model in ONNX Runtime, and vetoes the stretches of layers that are
// faster in float. Gives whether there were any.
absl::StatusOr<bool> TuneLatency(const Network& network, const Planner& planner,
                                 const Sample& sample, Vetoes& vetoes);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_TUNE_LATENCY_H_
