#include "engine/methods/channel_statistics.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "engine/runtime/scans.h"

namespace quantd {
namespace {

// With fewer, a channel that seems faint is too often just quiet so far.
constexpr int64_t kMinValues = 32;
constexpr double kRoomOfOneValue = 8;

ChannelStatistics OfValue(const Value& value, int axis) {
  const int rank = value.tensor.rank();
  if (value.tensor.type() != DType::kFloat32 || std::max(axis, 0) >= rank ||
      value.tensor.size() == 0) {
    return {.is_usable = false};
  }
  if (axis < 0) axis = rank - 1;
  const bool is_last = value.channels_last && axis == 1;
  const Tensor tensor = is_last ? value.tensor : value.Plain();
  const AxisView view(tensor.shape(), is_last ? rank - 1 : axis);
  // First by position within one outer index, which vectorizes in any layout.
  const int64_t width = view.length * view.inner;
  std::vector<float> largest(width);
  std::vector<float> squares(width);
  std::vector<float> sums(width);
  const float lowest =
      SumByColumn(tensor.values<float>(), largest, sums.data(), squares.data());
  ChannelStatistics seen{
      std::vector<float>(view.length),  std::vector<float>(view.length),
      std::vector<double>(view.length), std::vector<double>(view.length),
      view.outer * view.inner,          lowest < 0};
  for (int64_t i = 0; i < width; ++i) {
    const int64_t channel = i / view.inner;
    seen.largest[channel] = std::max(seen.largest[channel], largest[i]);
    seen.power[channel] += squares[i] / std::max<double>(1, seen.count);
    seen.mean[channel] += sums[i] / std::max<double>(1, seen.count);
    seen.is_usable &= std::isfinite(squares[i]);
  }
  return seen;
}

void Merge(const ChannelStatistics& sample, double weight,
           ChannelStatistics& total) {
  const size_t channels = sample.largest.size();
  if (total.largest.empty()) {
    total.largest = total.second_largest = std::vector<float>(channels);
    total.power = total.mean = std::vector<double>(channels);
  }
  total.is_usable &= sample.is_usable && total.largest.size() == channels;
  if (!total.is_usable) return;
  total.is_signed |= sample.is_signed;
  total.count += sample.count;
  for (size_t c = 0; c < channels; ++c) {
    const auto [low, high] = std::minmax({total.largest[c], sample.largest[c]});
    total.largest[c] = high;
    total.second_largest[c] = std::max(total.second_largest[c], low);
    total.power[c] += weight * sample.power[c];
    total.mean[c] += weight * sample.mean[c];
  }
}

}  // namespace

std::vector<float> ChannelStatistics::Ranges() const {
  std::vector<float> ranges = largest;
  for (size_t c = 0; c < ranges.size(); ++c) {
    const double deviation =
        std::sqrt(std::max(0.0, power[c] - (mean[c] * mean[c])));
    ranges[c] = std::max(
        ranges[c], static_cast<float>(std::abs(mean[c]) + (4 * deviation)));
  }
  const float widest = std::ranges::max(ranges);
  const auto room =
      static_cast<float>(1 + (kRoomOfOneValue / std::sqrt(count)));
  for (float& range : ranges) range = std::min(widest, range * room);
  return ranges;
}

absl::StatusOr<StatisticsByChannel> GatherChannelStatistics(
    const Executor& executor, const std::map<std::string, int>& axes,
    const SampleSet& samples, const SampleRunner& runner) {
  const auto of_sample =
      [&](const Sample& sample) -> absl::StatusOr<StatisticsByChannel> {
    StatisticsByChannel seen;
    const auto observe = [&](const std::string& name, const Value& value) {
      const auto axis = axes.find(name);
      if (axis != axes.end()) seen[name] = OfValue(value, axis->second);
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(executor.Run(sample.inputs, observe).status());
    return seen;
  };
  StatisticsByChannel total;
  RETURN_IF_ERROR(runner.MapReduce(
      samples, of_sample, [&](const StatisticsByChannel& seen) {
        for (const auto& [name, one] : seen) {
          Merge(one, 1.0 / samples.size(), total[name]);
        }
      }));
  for (auto& [name, seen] : total) seen.is_usable &= seen.count >= kMinValues;
  return total;
}

}  // namespace quantd
