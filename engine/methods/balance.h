// Chooses factors for channels that share one grid. A factor above 1 gives a
// faint channel more of the grid's steps, but leaves its weights fewer of
// theirs. With r and w a channel's range and its weights' range, each as a
// share of the largest,
//
//   factor = r^-strength * w^(1 - strength),
//
// and the strength is the one with the least predicted noise in the readers.
#ifndef QUANTD_ENGINE_METHODS_BALANCE_H_
#define QUANTD_ENGINE_METHODS_BALANCE_H_

#include <map>
#include <string>
#include <vector>

#include "engine/encoding/encoding.h"
#include "engine/graph/linear.h"
#include "engine/graph/match.h"
#include "engine/methods/channel_statistics.h"
#include "engine/passes/rescale.h"

namespace quantd {

// A tensor that is rounded.
struct BalancedTensor {
  const ChannelStatistics* seen;
  std::vector<float> ranges;
  std::vector<int> factors;  // By channel, a place in `allowed`.
};

// An integer product that reads one of those.
struct BalancedReader {
  Linear linear;
  size_t tensor;
  const Encoding* weights;
  int input_bits;
};

struct BalanceProblem {
  std::vector<BalancedTensor> tensors;
  std::vector<BalancedReader> readers;
  std::vector<Bounds> allowed;  // For each factor.
  bool rounds_adaptively = false;
};

using RescalingsByNode = std::map<std::string, Rescaling>;

inline constexpr Bounds kAnyFactor = {1.0F / 4096, 4096};

struct Balance {
  std::vector<float> factors;
  double gain_db =
      0;  // Over factors of 1, less what few values would show by chance.
};

Balance ChooseBalance(const BalanceProblem& problem);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METHODS_BALANCE_H_
