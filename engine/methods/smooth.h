// SmoothQuant where no earlier constant can take the factors, as after a GELU
// or a normalization that also feeds a residual. They then cost a Mul.
#ifndef QUANTD_ENGINE_METHODS_SMOOTH_H_
#define QUANTD_ENGINE_METHODS_SMOOTH_H_

#include <map>
#include <string>
#include <vector>

#include "engine/methods/balance.h"
#include "engine/methods/channel_statistics.h"
#include "engine/methods/channel_trace.h"
#include "engine/plan/plan.h"

namespace quantd {

// By tensor, the integer products of the main graph that read it.
using SmoothingSites = std::map<std::string, std::vector<const Layer*>>;

SmoothingSites FindSmoothingSites(const Network& network, const Plan& outline,
                                  const ChannelTrace& trace);

// `statistics` covers the sites, along their last axes.
void Smooth(const Network& network, const Plan& outline,
            const SmoothingSites& sites, const StatisticsByChannel& statistics,
            RescalingsByNode& rescalings);

// A transformer's matrix may have a few output channels whose weights are many
// times the others', the more so once they are divided by their inputs'
// factors. Their errors would be most of the model's, so they are computed in
// float.
void SplitOffOutliers(const Network& network, const Plan& outline,
                      RescalingsByNode& rescalings);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METHODS_SMOOTH_H_
