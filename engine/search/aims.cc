#include "absl/strings/str_cat.h"
#include "engine/config/effort.h"
#include "engine/metrics/sqnr.h"
#include "engine/plan/outline.h"
#include "engine/search/raise.h"
#include "engine/search/search.h"

namespace quantd {
namespace {

constexpr int kMaxRounds = 8;
constexpr int kMaxGoalRounds = 2;
// A plan that is this far above its aims on a few samples needs no more.
constexpr size_t kGlanceSamples = 8;
constexpr double kGlanceMarginDb = 6;
constexpr size_t kMaxDropSamples = 512;
// With fewer, the report warns that the search may have chosen by chance.
constexpr size_t kEnoughSearchSamples = 8;

// Samples that the weights were not fitted to, as far as there are any.
SampleSet ProbeSamples(const Evaluator& evaluator, const Plan& plan) {
  const v1::Options& options = evaluator.criteria().options;
  const SampleSet& all = evaluator.data().calibration;
  SampleSet unused = all.After(evaluator.FittingSamples().size());
  if (unused.size() < kGlanceSamples / 2) unused = all;
  const SampleSet chosen = options.has_max_drop()
                               ? all.First(kMaxDropSamples)
                               : unused.First(EffortFor(options).probe_samples);
  return plan.HasDynamicRanges() ? chosen.Rebatched() : chosen;
}

absl::StatusOr<bool> IsClearlyGoodEnough(const Evaluator& evaluator,
                                         const Plan& plan) {
  const v1::Options& options = evaluator.criteria().options;
  const double aim =
      std::max(options.goal_sqnr(),
               options.min_sqnr() > kRuinedSqnrDb ? options.min_sqnr() : 0);
  if (options.has_max_drop()) return false;
  if (aim == 0) return true;
  ASSIGN_OR_RETURN(
      const Evaluator::Reference glance,
      evaluator.Record(ProbeSamples(evaluator, plan).First(kGlanceSamples), 0));
  ASSIGN_OR_RETURN(const Scores scores, evaluator.Score(plan, glance));
  return scores.SqnrDb() >= aim + kGlanceMarginDb;
}

// A budget gets every sample, whatever that costs.
absl::StatusOr<Evaluator::Reference> RecordProbe(const Evaluator& evaluator,
                                                 const Plan& plan,
                                                 v1::Report& report) {
  const SampleSet samples = ProbeSamples(evaluator, plan);
  const bool has_budget = report.options().has_max_drop() ||
                          report.options().min_sqnr() > kRuinedSqnrDb;
  ASSIGN_OR_RETURN(
      Evaluator::Reference probe,
      evaluator.Record(samples,
                       has_budget ? samples.size() : kEnoughSearchSamples));
  const size_t count = probe.samples.CountRows();
  report.mutable_refinement()->set_search_samples(count);
  if (count < kEnoughSearchSamples) {
    report.add_warnings(absl::StrCat(
        "The search for layers to move toward float had only ", count,
        " samples to try its plans on, so it may have chosen by chance. "
        "Calibrate on more."));
  }
  return probe;
}

}  // namespace

absl::Status MeetAims(Evaluator& evaluator, Candidate& candidate,
                      v1::Report& report) {
  const Network& network = evaluator.network();
  const Plan& plan = candidate.plan;
  const size_t before = CountProducts(network, plan);
  if (before < 2 || !HasFallback(network)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool done, IsClearlyGoodEnough(evaluator, plan));
  if (done) return absl::OkStatus();

  // Layers that the screen has moved count toward the quarter.
  const size_t all =
      CountProducts(network, Outline(network, network.requested));
  const double goal = report.options().goal_sqnr();
  ASSIGN_OR_RETURN(const Evaluator::Reference probe,
                   RecordProbe(evaluator, plan, report));
  std::optional<Raiser> raiser;
  for (int round = 0; round < kMaxRounds; ++round) {
    ASSIGN_OR_RETURN(const Scores scores, evaluator.Score(plan, probe));
    ASSIGN_OR_RETURN(const double shortfall,
                     scores.ShortfallDb(evaluator.data().evaluation.size()));
    Raiser::Aim aim{shortfall, 1, 0,
                    "it was moved toward float to meet the requirements"};
    if (aim.gain_db <= 0) {
      aim = {goal - scores.SqnrDb(), all - (all / 4), 0.03,
             "it was moved toward float because the model was under goal_sqnr"};
      if (goal == 0 || aim.gain_db <= 0 || round >= kMaxGoalRounds ||
          CountProducts(network, plan) <= aim.min_products) {
        break;
      }
    }
    // The prediction is no more exact than this.
    aim.gain_db += 0.5;
    if (!raiser) {
      ASSIGN_OR_RETURN(raiser, Raiser::Measure(evaluator, plan,
                                               ProbeSamples(evaluator, plan)));
    }
    if (!raiser->Raise(aim, candidate.vetoes)) break;
    candidate.Replan();
    RETURN_IF_ERROR(RunMethods(Phase::kFit, evaluator, candidate));
  }
  report.mutable_refinement()->set_raised_layers(before -
                                                 CountProducts(network, plan));
  return absl::OkStatus();
}

}  // namespace quantd
