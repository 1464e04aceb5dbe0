#include "engine/refine/choose_rescalings.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "engine/refine/effort.h"
#include "engine/refine/equalize.h"
#include "engine/refine/noise_probe.h"
#include "engine/refine/smooth.h"

namespace quantd {
namespace {

constexpr size_t kMinSamples = 8;
constexpr size_t kCheckedSamples = 8;
// What the float outputs must keep: this much, and this far above the aim.
constexpr double kLeastSqnrDb = 35;
constexpr double kMarginDb = 10;

Rescalings InRunningOrder(RescalingsByNode by_node, const Graph& graph) {
  Rescalings rescalings;
  for (const Node& node : graph.nodes) {
    if (auto entry = by_node.extract(node.name)) {
      entry.mapped().set_node(node.name);
      rescalings.Add(std::move(entry.mapped()));
    }
  }
  return rescalings;
}

// Of the worst float output, with the factors against without.
absl::StatusOr<double> SqnrWith(const Rescalings& rescalings,
                                const Steps& steps, const SampleSet& samples,
                                const SampleRunner& runner) {
  Model model = steps.network().model();
  RETURN_IF_ERROR(Rescale(rescalings, model));
  const Piece rescaled(std::move(model));
  const Graph& graph = rescaled.model().graph;
  std::vector<Difference> total(graph.outputs.size());
  RETURN_IF_ERROR(runner.MapReduce(
      samples,
      [&](const Sample& sample) -> absl::StatusOr<std::vector<Difference>> {
        Frontier expected = steps.Start(sample);
        Frontier actual = expected;
        RETURN_IF_ERROR(steps.Finish(0, expected));
        RETURN_IF_ERROR(rescaled.Run(actual));
        return CompareOutputs(graph, expected, actual);
      },
      [&](const std::vector<Difference>& differences) {
        for (size_t i = 0; i < total.size(); ++i) total[i] += differences[i];
      }));
  return std::ranges::min(total, {}, &Difference::SqnrDb).SqnrDb();
}

}  // namespace

absl::StatusOr<Rescalings> ChooseRescalings(const Network& network,
                                            const v1::Plan& outline,
                                            double aim_db,
                                            const SampleSet& samples,
                                            const SampleRunner& runner) {
  if (!(network.options.equalize() || network.options.smooth()) ||
      outline.activations().empty() || samples.size() < kMinSamples) {
    return Rescalings();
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
  if (axes.empty()) return Rescalings();
  const size_t unchecked =
      samples.size() - std::min(kCheckedSamples, samples.size() / 4);
  ASSIGN_OR_RETURN(
      const StatisticsByChannel statistics,
      GatherChannelStatistics(
          steps, axes,
          samples.First(
              std::min(unchecked, EffortFor(network.options).channel_samples)),
          runner));
  for (const Clips clips : {Clips::kPass, Clips::kStop}) {
    RescalingsByNode by_node;
    Equalize(network, outline, trace, statistics, clips, by_node);
    Smooth(network, outline, sites, statistics, by_node);
    if (by_node.empty()) break;
    Rescalings rescalings =
        InRunningOrder(std::move(by_node), network.model().graph);
    ASSIGN_OR_RETURN(
        const double sqnr_db,
        SqnrWith(rescalings, steps, samples.After(unchecked), runner));
    if (sqnr_db >= std::max(kLeastSqnrDb, aim_db + kMarginDb)) {
      return rescalings;
    }
    if (trace.clipped.empty()) break;
  }
  return Rescalings();
}

}  // namespace quantd
