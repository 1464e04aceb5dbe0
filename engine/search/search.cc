#include "engine/search/search.h"

#include "absl/strings/str_cat.h"
#include "engine/config/options.h"
#include "engine/measure/latency.h"
#include "engine/plan/outline.h"
#include "engine/search/ladder.h"
#include "engine/search/tune_latency.h"

namespace quantd {
namespace {

// A method that seems this little worse may still be the better one.
constexpr double kChance = 1.05;

// What the options keep in float, no method may take back.
absl::Status CheckProposal(const Method& method, const Candidate& proposed) {
  for (const auto& [id, asked] : proposed.network->requested) {
    const auto veto = proposed.vetoes.find(id);
    if (veto == proposed.vetoes.end() || veto->second.rung < asked.rung) {
      return absl::InternalError(
          absl::StrCat("the method '", method.name,
                       "' overruled the options for layer '", id, "'"));
    }
  }
  return absl::OkStatus();
}

// The candidate that the options alone give, without scales.
absl::StatusOr<Candidate> Start(const Model& model, const Selection& selection,
                                const Job& job,
                                std::unique_ptr<Evaluator>& evaluator) {
  const v1::Options& options = job.report.options();
  ASSIGN_OR_RETURN(Network network, Network::Of(model, selection, options));
  Candidate candidate{.vetoes = network.requested,
                      .plan = Outline(network, network.requested)};
  evaluator = std::make_unique<Evaluator>(std::move(network), candidate.plan,
                                          job.criteria, job.data, job.runner);
  candidate.network = &evaluator->network();
  return candidate;
}

// Also vetoes the layers that get no trustworthy statistics.
absl::StatusOr<StatisticsByTensor> Calibrate(const Evaluator& evaluator,
                                             Candidate& candidate) {
  if (candidate.plan.activations.empty()) return StatisticsByTensor();
  ASSIGN_OR_RETURN(const std::unique_ptr<Executor> rough, evaluator.Rough());
  const Executor& executor = rough ? *rough : evaluator.executor();
  const std::vector<Layer>& layers = evaluator.network().layers;
  ASSIGN_OR_RETURN(
      StatisticsByTensor statistics,
      GatherStatistics(executor, layers, candidate.plan,
                       evaluator.data().calibration, evaluator.runner()));
  VetoUncalibrated(executor, layers, candidate.plan, statistics,
                   candidate.vetoes);
  return statistics;
}

// Comes last, since a layer that is raised afterward could undo it.
absl::Status ImproveLatency(Evaluator& evaluator, Candidate& candidate,
                            const Job& job) {
  job.clock.BeginStep("tune latency");
  if (!HasFallback(evaluator.network())) {
    job.report.add_warnings(
        "tune_latency could move no layer, since none has fallback.");
  }
  ASSIGN_OR_RETURN(const Sample sample, evaluator.AnySamples().Load(0));
  const auto race = [&](const StockModel& first, const StockModel& second) {
    return Speedup(first, second, sample);
  };
  ASSIGN_OR_RETURN(const bool moved, TuneLatency(race, candidate));
  return moved ? RunMethods(Phase::kFit, evaluator, candidate, job)
               : absl::OkStatus();
}

absl::Status Refine(Evaluator& evaluator, Candidate& candidate,
                    const Job& job) {
  RETURN_IF_ERROR(RunMethods(Phase::kChoose, evaluator, candidate, job));
  RETURN_IF_ERROR(KeepFasterThanFloat(kSureGain, evaluator, candidate, job));
  RETURN_IF_ERROR(FitToSize(evaluator, candidate, job).status());
  RETURN_IF_ERROR(RunMethods(Phase::kFit, evaluator, candidate, job));
  if (CanRefine(evaluator)) {
    RETURN_IF_ERROR(MeetAims(evaluator, candidate, job));
  }
  if (job.report.options().tune_latency()) {
    RETURN_IF_ERROR(ImproveLatency(evaluator, candidate, job));
  }
  // Fitting adds biases, and a layer that moves has other nodes.
  ASSIGN_OR_RETURN(const bool narrowed, FitToSize(evaluator, candidate, job));
  job.report.mutable_refinement()->set_searched_ranges(
      std::ranges::count_if(candidate.ranges, [&](const auto& entry) {
        return candidate.plan.activations.contains(entry.first);
      }));
  return narrowed ? RunMethods(Phase::kFit, evaluator, candidate, job)
                  : absl::OkStatus();
}

absl::StatusOr<bool> Helps(Evaluator& evaluator, Candidate& current,
                           Candidate& proposed) {
  for (Candidate* candidate : {&current, &proposed}) {
    if (candidate->scores) continue;
    ASSIGN_OR_RETURN(candidate->scores, evaluator.Try(candidate->plan));
  }
  return proposed.scores->RelativeNoise() <=
         kChance * current.scores->RelativeNoise();
}

}  // namespace

absl::Status RunMethods(Phase phase, Evaluator& evaluator, Candidate& candidate,
                        const Job& job) {
  for (const Method& method : Methods()) {
    if (method.phase != phase || (method.refines && !CanRefine(evaluator))) {
      continue;
    }
    job.clock.BeginStep(method.name);
    ASSIGN_OR_RETURN(std::optional<Candidate> proposed,
                     method.propose(candidate, evaluator));
    if (!proposed) continue;
    RETURN_IF_ERROR(CheckProposal(method, *proposed));
    proposed->scores.reset();
    if (phase == Phase::kChoose) proposed->Replan();
    if (method.is_tried) {
      job.clock.BeginStep(absl::StrCat("check: ", method.name));
      ASSIGN_OR_RETURN(const bool helps,
                       Helps(evaluator, candidate, *proposed));
      if (!helps) continue;
    }
    candidate = *std::move(proposed);
  }
  return absl::OkStatus();
}

absl::StatusOr<Planned> SearchForPlan(Model& prepared,
                                      const Selection& selection,
                                      const Job& job) {
  job.clock.Begin(v1::STAGE_PARTITION);
  std::unique_ptr<Evaluator> evaluator;
  ASSIGN_OR_RETURN(Candidate candidate,
                   Start(prepared, selection, job, evaluator));
  RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_PARTITION, prepared, candidate.plan));
  job.clock.Begin(v1::STAGE_ANNOTATE);
  RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_ANNOTATE, prepared, candidate.plan));

  job.clock.Begin(v1::STAGE_CALIBRATE);
  RETURN_IF_ERROR(RunMethods(Phase::kRescale, *evaluator, candidate, job));
  if (Rescalings found = std::move(candidate.plan.rescalings); !found.empty()) {
    evaluator.reset();  // It holds the weights that are about to be replaced.
    RETURN_IF_ERROR(Rescale(found, prepared));
    ASSIGN_OR_RETURN(candidate, Start(prepared, selection, job, evaluator));
    candidate.plan.rescalings = std::move(found);
  }
  job.clock.BeginStep("");
  ASSIGN_OR_RETURN(const StatisticsByTensor statistics,
                   Calibrate(*evaluator, candidate));
  candidate.statistics = &statistics;
  candidate.Replan();
  RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_CALIBRATE, prepared, candidate.plan));

  job.clock.Begin(v1::STAGE_REFINE);
  RETURN_IF_ERROR(Refine(*evaluator, candidate, job));
  RETURN_IF_ERROR(RunMethods(Phase::kFinish, *evaluator, candidate, job));
  std::map<std::string, double> shares;
  if (evaluator->HasSensitivity() || (job.explains && CanRefine(*evaluator))) {
    job.clock.BeginStep("measure the layers");
    ASSIGN_OR_RETURN(const Ladder ladder, Ladder::For(candidate, *evaluator));
    shares = ladder.Shares(candidate.vetoes);
  }
  evaluator->ReleaseSteps();
  return Planned{std::move(evaluator), std::move(candidate.plan),
                 std::move(shares)};
}

}  // namespace quantd
