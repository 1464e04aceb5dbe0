// Channel equalization: factors that go into the constants on both sides of an
// activation, and so cost nothing when the model runs.
#ifndef QUANTD_ENGINE_METHODS_EQUALIZE_H_
#define QUANTD_ENGINE_METHODS_EQUALIZE_H_

#include "engine/methods/balance.h"
#include "engine/methods/channel_statistics.h"
#include "engine/methods/channel_trace.h"
#include "engine/plan/plan.h"

namespace quantd {

// Factors that pass a Clip are exact only for values like those that were seen.
enum class Clips { kPass, kStop };

// `outline` is an annotated plan, and `statistics` covers the trace's tensors.
// Factors that a layer normalization takes are under the option `smooth`, and
// all others under `equalize`.
void Equalize(const Network& network, const Plan& outline,
              const ChannelTrace& trace, const StatisticsByChannel& statistics,
              Clips clips, RescalingsByNode& rescalings);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METHODS_EQUALIZE_H_
