// Finds the channels that can be multiplied by a factor where they are made and
// divided by it where they are read, without changing what the model computes.
#ifndef QUANTD_ENGINE_METHODS_CHANNEL_TRACE_H_
#define QUANTD_ENGINE_METHODS_CHANNEL_TRACE_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/measure/steps.h"

namespace quantd {

// For each index along one axis of a tensor, the number of its factor.
struct ChannelMap {
  static constexpr int kFixed = 0;  // The factor that must stay 1.

  int axis = 1;
  std::vector<int> factors;
};

struct ChannelTrace {
  int factor_count = 1;
  std::map<std::string, ChannelMap> tensors;  // Those with a free factor.
  // Layers whose constants can take the factors of their output, and those
  // whose weights can undo the factors of their first input.
  std::vector<const Layer*> makers;
  std::vector<const Layer*> readers;
  // Tensors that come out of a Clip, with the bound nearest to zero but not 0.
  std::vector<std::pair<std::string, float>> clipped;
};

// Follows one sample. Operators that move elements are run on tensors of factor
// numbers, so that any shuffle is understood.
absl::StatusOr<ChannelTrace> TraceChannels(const Steps& steps,
                                           const Sample& sample);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METHODS_CHANNEL_TRACE_H_
