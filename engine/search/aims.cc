#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "engine/config/effort.h"
#include "engine/measure/cost_model.h"
#include "engine/plan/outline.h"
#include "engine/search/ladder.h"
#include "engine/search/search.h"

namespace quantd {
namespace {

constexpr int kMaxRounds = 8;
constexpr int kMaxGoalRounds = 2;
// A plan that is this far above its aims on a few samples needs no more.
constexpr double kClearMarginDb = 3;
constexpr size_t kMaxDropSamples = 512;
// With fewer, the report warns that the search may have chosen by chance.
constexpr size_t kEnoughSearchSamples = 8;

constexpr char kRaisedForRequirements[] =
    "it needed more precision to meet the requirements";
constexpr char kRaisedForGoal[] =
    "it was given more precision because the model's SQNR was under goal_sqnr";

// Samples that the weights were not fitted to, as far as there are any.
SampleSet ProbeSamples(const Evaluator& evaluator, const Plan& plan) {
  const v1::Options& options = evaluator.criteria().options;
  const SampleSet chosen =
      options.has_max_drop()
          ? evaluator.data().calibration.First(kMaxDropSamples)
          : evaluator.UnusedSamples().First(EffortFor(options).probe_samples);
  return plan.HasDynamicRanges() ? chosen.Rebatched() : chosen;
}

absl::StatusOr<double> ShortfallDb(const Evaluator& evaluator,
                                   const Scores& scores) {
  return scores.ShortfallDb(evaluator.data().evaluation.size(),
                            Searches(evaluator.criteria().options));
}

absl::StatusOr<bool> IsClearlyGoodEnough(Evaluator& evaluator,
                                         Candidate& candidate) {
  const v1::Options& options = evaluator.criteria().options;
  if (!Searches(options) && !HasBudget(options) && options.goal_sqnr() == 0) {
    return true;
  }
  if (options.has_max_drop() || options.has_require() ||
      candidate.plan.HasDynamicRanges()) {
    return false;
  }
  if (!candidate.scores) {
    ASSIGN_OR_RETURN(candidate.scores, evaluator.Try(candidate.plan));
  }
  ASSIGN_OR_RETURN(const double shortfall,
                   ShortfallDb(evaluator, *candidate.scores));
  return std::max(shortfall, options.goal_sqnr() -
                                 candidate.scores->SqnrDb()) <= -kClearMarginDb;
}

// A budget gets every sample, whatever that costs.
absl::StatusOr<Evaluator::Reference> RecordProbe(const Evaluator& evaluator,
                                                 const Plan& plan,
                                                 v1::Report& report) {
  const SampleSet samples = ProbeSamples(evaluator, plan);
  ASSIGN_OR_RETURN(Evaluator::Reference probe,
                   evaluator.Record(samples, HasBudget(report.options())
                                                 ? samples.size()
                                                 : kEnoughSearchSamples));
  report.mutable_refinement()->set_search_samples(probe.samples.CountRows());
  return probe;
}

}  // namespace

absl::Status MeetAims(Evaluator& evaluator, Candidate& candidate,
                      const Job& job) {
  const Network& network = evaluator.network();
  const Plan& plan = candidate.plan;
  v1::Report& report = job.report;
  const size_t before = CountProducts(network, plan);
  if (before < 2 || !HasFallback(network)) return absl::OkStatus();
  job.clock.BeginStep("check the aims");
  ASSIGN_OR_RETURN(const bool done, IsClearlyGoodEnough(evaluator, candidate));
  if (done) return absl::OkStatus();

  // Layers that the screen has moved count toward the quarter.
  const size_t all =
      CountProducts(network, Outline(network, network.requested));
  const double goal = report.options().goal_sqnr();
  ASSIGN_OR_RETURN(const Steps* steps, evaluator.InSteps());
  ASSIGN_OR_RETURN(Evaluator::Reference probe,
                   RecordProbe(evaluator, plan, report));
  // Wider activations keep a layer in integers, so the goal may ask for more.
  const bool widens = network.target().Has(Rung::kWideActivations);
  std::optional<Ladder> ladder;
  for (int round = 0; round < kMaxRounds; ++round) {
    job.clock.BeginStep("check the aims");
    ASSIGN_OR_RETURN(const Scores scores, evaluator.Score(plan, probe));
    ASSIGN_OR_RETURN(const double shortfall, ShortfallDb(evaluator, scores));
    Ladder::Aim aim{shortfall, 1,
                    0,         std::numeric_limits<double>::infinity(),
                    true,      kRaisedForRequirements};
    if (aim.gain_db <= 0) {
      aim = {goal - scores.SqnrDb(),           all - (all / 4), 0.03,
             MostTime(network, steps->work()), false,           kRaisedForGoal};
      if (goal == 0 || aim.gain_db <= 0 ||
          (round >= kMaxGoalRounds && !widens) ||
          CountProducts(network, plan) <= aim.min_products) {
        break;
      }
    }
    // The prediction is no more exact than this, and has been too good so far.
    aim.gain_db += 0.5 * (round + 1);
    if (!ladder) {
      job.clock.BeginStep("measure the layers");
      ASSIGN_OR_RETURN(ladder, Ladder::For(candidate, evaluator));
      report.mutable_refinement()->set_cost_model(kCostModelVersion);
    }
    if (!ladder->Raise(aim, candidate.vetoes)) break;
    const bool was_dynamic = plan.HasDynamicRanges();
    candidate.Replan();
    // A budget asks for the cheapest plan that meets it, however small the
    // gain.
    RETURN_IF_ERROR(
        KeepFasterThanFloat(HasBudget(report.options()) ? 1 : kSureGain,
                            evaluator, candidate, job));
    RETURN_IF_ERROR(RunMethods(Phase::kFit, evaluator, candidate, job));
    if (plan.HasDynamicRanges() == was_dynamic) continue;
    ASSIGN_OR_RETURN(probe, RecordProbe(evaluator, plan, report));
  }
  v1::RefinementReport& done_so_far = *report.mutable_refinement();
  done_so_far.set_raised_layers(
      std::ranges::count_if(network.layers, [&](const Layer& layer) {
        const std::string& reason = plan[layer].reason;
        return layer.role == Role::kProduct &&
               (reason.starts_with(kRaisedForRequirements) ||
                reason.starts_with(kRaisedForGoal));
      }));
  if (done_so_far.search_samples() < kEnoughSearchSamples) {
    report.add_warnings(
        absl::StrCat("The search for layers that need more precision had only ",
                     done_so_far.search_samples(),
                     " samples to try its plans on, so it may have chosen by "
                     "chance. Calibrate on more."));
  }
  return absl::OkStatus();
}

}  // namespace quantd
