// Equalizes and smooths, as the options say, by a pass over some of the
// samples. Factors are dropped if on other samples they would change the float
// outputs enough to matter.
#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "engine/config/effort.h"
#include "engine/methods/equalize.h"
#include "engine/methods/method.h"
#include "engine/methods/smooth.h"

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
      entry.mapped().node = node.name;
      rescalings.push_back(std::move(entry.mapped()));
    }
  }
  return rescalings;
}

// Of the worst float output, with the factors against without.
absl::StatusOr<double> SqnrWith(const Rescalings& rescalings,
                                const Steps& steps, const SampleSet& samples,
                                const Evaluator& evaluator) {
  Model model = steps.network().model();
  RETURN_IF_ERROR(Rescale(rescalings, model));
  const Piece rescaled(std::move(model));
  ASSIGN_OR_RETURN(const Scores scores,
                   ScoreSamples(
                       evaluator.criteria(), samples, evaluator.runner(),
                       [&](const Sample& sample) {
                         return steps.OutputsFrom(0, steps.Start(sample));
                       },
                       [&](const Sample& sample) -> absl::StatusOr<Outputs> {
                         Frontier values = steps.Start(sample);
                         RETURN_IF_ERROR(rescaled.Run(values));
                         return steps.OutputsFrom(steps.size(),
                                                  std::move(values));
                       }));
  return scores.SqnrDb();
}

}  // namespace

Proposal RescaleChannels(Candidate candidate, Evaluator& evaluator) {
  const Network& network = evaluator.network();
  const Plan& outline = candidate.plan;
  const SampleSet& samples = evaluator.data().calibration;
  const SampleRunner& runner = evaluator.runner();
  const double aim_db = evaluator.criteria().options.min_sqnr();
  if (!(network.options.equalize() || network.options.smooth()) ||
      outline.activations.empty() || samples.size() < kMinSamples) {
    return std::nullopt;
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
  if (axes.empty()) return std::nullopt;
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
    SplitOffOutliers(network, outline, by_node);
    if (by_node.empty()) break;
    Rescalings rescalings =
        InRunningOrder(std::move(by_node), network.model().graph);
    ASSIGN_OR_RETURN(
        const double sqnr_db,
        SqnrWith(rescalings, steps, samples.After(unchecked), evaluator));
    if (sqnr_db >= std::max(kLeastSqnrDb, aim_db + kMarginDb)) {
      candidate.plan.rescalings = std::move(rescalings);
      return candidate;
    }
    if (trace.clipped.empty()) break;
  }
  return std::nullopt;
}

}  // namespace quantd
