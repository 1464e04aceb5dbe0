#include <algorithm>
#include <cstddef>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "engine/measure/cost_model.h"
#include "engine/plan/outline.h"
#include "engine/search/search.h"
#include "engine/search/stretches.h"

namespace quantd {
namespace {

// In elements: about half a millisecond. A smaller model is mostly overhead,
// and keeps its integer layers.
constexpr double kSmallModel = 3e6;

bool IsPredictable(const Network& network, const Workload& work) {
  const Costs& costs = network.target().costs;
  return costs.are_measured && network.options.format() == v1::FORMAT_QDQ &&
         PredictedFloatTime(network, work) > kSmallModel * costs.element;
}

}  // namespace

double MostTime(const Network& network, const Workload& work) {
  return IsPredictable(network, work)
             ? kSureGain * PredictedFloatTime(network, work)
             : std::numeric_limits<double>::infinity();
}

absl::Status KeepFasterThanFloat(double share, Evaluator& evaluator,
                                 Candidate& candidate, const Job& job) {
  const Network& network = evaluator.network();
  // Who asks for wider integers, or times the model, does not want a
  // prediction.
  if (!CanRefine(evaluator) || !Searches(network.options) ||
      network.options.tune_latency() ||
      std::ranges::any_of(network.layers, &Scheme::IsWide, &Layer::scheme)) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const Steps* steps, evaluator.InSteps());
  const Workload& work = steps->work();
  if (!IsPredictable(network, work)) return absl::OkStatus();
  job.report.mutable_refinement()->set_cost_model(kCostModelVersion);
  const auto time_of = [&](const Vetoes& vetoes) {
    return PredictedTime(network, work, Outline(network, vetoes));
  };
  const std::vector<Stretch> all =
      Stretches(network, candidate.plan, network.layers.size());
  constexpr std::string_view kReason =
      "the runtime is predicted to be faster on it in float";
  Vetoes best = candidate.vetoes;
  double least = time_of(best);
  // Each cut between integer and float costs conversions, so the first layers,
  // whose tensors are the largest, move together.
  Vetoes moved = best;
  for (size_t i = 0; i < std::min<size_t>(all.size() / 4, 16); ++i) {
    moved = InFloat({&all[i], 1}, kReason, std::move(moved));
    if (const double time = time_of(moved); time < least) {
      least = time;
      best = moved;
    }
  }
  if (least > share * PredictedFloatTime(network, work)) {
    best = InFloat(all, kReason, std::move(best));
  }
  if (best == candidate.vetoes) return absl::OkStatus();
  candidate.vetoes = std::move(best);
  candidate.Replan();
  return absl::OkStatus();
}

}  // namespace quantd
