#ifndef QUANTD_ENGINE_METHODS_CHANNEL_STATISTICS_H_
#define QUANTD_ENGINE_METHODS_CHANNEL_STATISTICS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/runtime/executor.h"

namespace quantd {

// One tensor's channels over some samples.
struct ChannelStatistics {
  // What each channel may reach on other samples: the largest magnitude seen,
  // or four deviations past its mean if that is more. The fewer its values, the
  // more room it gets above that, up to the widest channel's range.
  std::vector<float> Ranges() const;

  std::vector<float> largest;  // Magnitudes.
  // The same without the one sample that had the largest, which may be a fluke.
  std::vector<float> second_largest;
  std::vector<double> power;  // The mean square.
  std::vector<double> mean;
  int64_t count = 0;  // Of values in each channel.
  bool is_signed = false;
  // False if a value was not finite, if the number of channels changed, or if
  // each has had too few values.
  bool is_usable = true;
};

using StatisticsByChannel = std::map<std::string, ChannelStatistics>;

// `axes` gives the tensors, each with the axis that counts its channels; -1 is
// the last. The executor must watch them.
absl::StatusOr<StatisticsByChannel> GatherChannelStatistics(
    const Executor& executor, const std::map<std::string, int>& axes,
    const SampleSet& samples, const SampleRunner& runner);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METHODS_CHANNEL_STATISTICS_H_
