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
                                const Evaluator::Reference& reference,
                                const Evaluator& evaluator) {
  Model model = evaluator.network().model();
  RETURN_IF_ERROR(Rescale(rescalings, model));
  ASSIGN_OR_RETURN(const Scores scores, evaluator.Score(model, reference));
  return scores.SqnrDb();
}

absl::StatusOr<ChannelTrace> Trace(const Evaluator& evaluator) {
  ChannelTrace trace;
  RETURN_IF_ERROR(evaluator.runner().ForEach(
      evaluator.data().calibration.First(1),
      [&](const Sample& sample) -> absl::Status {
        ASSIGN_OR_RETURN(trace,
                         TraceChannels(Steps(evaluator.network()), sample));
        return absl::OkStatus();
      }));
  return trace;
}

absl::StatusOr<StatisticsByChannel> Observe(
    const std::map<std::string, int>& axes, const SampleSet& samples,
    const Evaluator& evaluator) {
  absl::flat_hash_set<std::string> tensors;
  for (const auto& [tensor, axis] : axes) tensors.insert(tensor);
  ASSIGN_OR_RETURN(std::unique_ptr<Executor> executor,
                   evaluator.Rough(tensors));
  if (!executor) {
    executor = std::make_unique<Executor>(evaluator.network().model(), tensors);
  }
  return GatherChannelStatistics(*executor, axes, samples, evaluator.runner());
}

}  // namespace

Proposal RescaleChannels(Candidate candidate, Evaluator& evaluator) {
  const Network& network = evaluator.network();
  const Plan& outline = candidate.plan;
  const SampleSet& samples = evaluator.data().calibration;
  const double aim_db = evaluator.criteria().options.min_sqnr();
  if (!(network.options.equalize() || network.options.smooth()) ||
      outline.activations.empty() || samples.size() < kMinSamples) {
    return std::nullopt;
  }
  ASSIGN_OR_RETURN(const ChannelTrace trace, Trace(evaluator));
  const SmoothingSites sites = FindSmoothingSites(network, outline, trace);
  std::map<std::string, int> axes;
  for (const auto& [tensor, map] : trace.tensors) axes[tensor] = map.axis;
  for (const auto& [tensor, layers] : sites) axes[tensor] = -1;
  if (axes.empty()) return std::nullopt;
  const size_t unchecked =
      samples.size() - std::min(kCheckedSamples, samples.size() / 4);
  ASSIGN_OR_RETURN(
      const StatisticsByChannel statistics,
      Observe(axes,
              samples.First(std::min(
                  unchecked, EffortFor(network.options).channel_samples)),
              evaluator));
  std::optional<Evaluator::Reference> reference;
  for (const Clips clips : {Clips::kPass, Clips::kStop}) {
    RescalingsByNode by_node;
    Equalize(network, outline, trace, statistics, clips, by_node);
    Smooth(network, outline, sites, statistics, by_node);
    SplitOffOutliers(network, outline, by_node);
    if (by_node.empty()) break;
    Rescalings rescalings =
        InRunningOrder(std::move(by_node), network.model().graph);
    if (!reference) {
      ASSIGN_OR_RETURN(reference, evaluator.Record(samples.After(unchecked),
                                                   kCheckedSamples));
      evaluator.executor().DropPackedWeights();
    }
    ASSIGN_OR_RETURN(const double sqnr_db,
                     SqnrWith(rescalings, *reference, evaluator));
    if (sqnr_db >= std::max(kLeastSqnrDb, aim_db + kMarginDb)) {
      candidate.plan.rescalings = std::move(rescalings);
      return candidate;
    }
    if (trace.clipped.empty()) break;
  }
  return std::nullopt;
}

}  // namespace quantd
