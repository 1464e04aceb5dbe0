#include "engine/refine/choose_rescalings.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "engine/refine/effort.h"
#include "engine/refine/equalize.h"
#include "engine/refine/smooth.h"

namespace quantd {
namespace {

// With fewer, a channel that seems faint is too often just quiet so far.
constexpr size_t kMinSamples = 8;

}  // namespace

absl::StatusOr<Rescalings> ChooseRescalings(const Network& network,
                                            const v1::Plan& outline,
                                            const SampleSet& samples,
                                            const SampleRunner& runner) {
  Rescalings rescalings;
  if (!(network.options.equalize() || network.options.smooth()) ||
      outline.activations().empty() || samples.size() < kMinSamples) {
    return rescalings;
  }
  const Steps steps(network);
  ChannelTrace trace;
  RETURN_IF_ERROR(runner.ForEach(
      samples.First(1), [&](const Sample& sample) -> absl::Status {
        ASSIGN_OR_RETURN(trace, TraceChannels(steps, sample));
        return absl::OkStatus();
      }));
  const SmoothingSites sites = FindSmoothingSites(network, outline, trace);
  std::map<std::string, int> axes;
  for (const auto& [tensor, map] : trace.tensors) axes[tensor] = map.axis;
  for (const auto& [tensor, layers] : sites) axes[tensor] = -1;
  if (axes.empty()) return rescalings;
  ASSIGN_OR_RETURN(
      const StatisticsByChannel statistics,
      GatherChannelStatistics(
          steps, axes,
          samples.First(EffortFor(network.options).channel_samples), runner));
  RescalingsByNode by_node;
  Equalize(network, outline, trace, statistics, by_node);
  Smooth(network, outline, sites, statistics, by_node);
  for (const Node& node : network.model().graph.nodes) {
    if (auto entry = by_node.extract(node.name)) {
      entry.mapped().set_node(node.name);
      rescalings.Add(std::move(entry.mapped()));
    }
  }
  return rescalings;
}

}  // namespace quantd
