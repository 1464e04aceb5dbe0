#include "engine/search/search.h"

#include "absl/strings/str_cat.h"
#include "engine/config/options.h"
#include "engine/measure/latency.h"
#include "engine/plan/outline.h"
#include "engine/search/tune_latency.h"

namespace quantd {
namespace {

bool CanRefine(const Evaluator& evaluator) {
  return evaluator.data().has_real_calibration && evaluator.HasSteps();
}

// What the options keep in float, no method may take back.
absl::Status CheckProposal(const Method& method, const Candidate& proposed) {
  for (const auto& [id, asked] : proposed.network->requested) {
    const auto veto = proposed.vetoes.find(id);
    if (veto == proposed.vetoes.end() ||
        (asked.spares_weights && !veto->second.spares_weights)) {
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
                                          options, job.data, job.runner);
  candidate.network = &evaluator->network();
  return candidate;
}

// Comes last, since a layer that is raised afterward could undo it.
absl::Status ImproveLatency(Evaluator& evaluator, Candidate& candidate,
                            v1::Report& report) {
  if (!HasFallback(evaluator.network())) {
    report.add_warnings(
        "tune_latency could move no layer, since none has fallback.");
  }
  ASSIGN_OR_RETURN(const Sample sample, evaluator.AnySamples().Load(0));
  const auto race = [&](const StockModel& first, const StockModel& second) {
    return Speedup(first, second, sample);
  };
  ASSIGN_OR_RETURN(const bool moved, TuneLatency(race, candidate));
  return moved ? RunMethods(Phase::kFit, evaluator, candidate)
               : absl::OkStatus();
}

absl::Status Refine(Evaluator& evaluator, Candidate& candidate,
                    v1::Report& report) {
  RETURN_IF_ERROR(RunMethods(Phase::kChoose, evaluator, candidate));
  RETURN_IF_ERROR(RunMethods(Phase::kFit, evaluator, candidate));
  report.mutable_refinement()->set_searched_ranges(
      candidate.range_factors.size());
  if (CanRefine(evaluator)) {
    RETURN_IF_ERROR(MeetAims(evaluator, candidate, report));
  }
  return report.options().tune_latency()
             ? ImproveLatency(evaluator, candidate, report)
             : absl::OkStatus();
}

}  // namespace

absl::Status RunMethods(Phase phase, Evaluator& evaluator,
                        Candidate& candidate) {
  for (const Method& method : Methods()) {
    if (method.phase != phase || (method.refines && !CanRefine(evaluator))) {
      continue;
    }
    ASSIGN_OR_RETURN(std::optional<Candidate> proposed,
                     method.propose(candidate, evaluator));
    if (!proposed) continue;
    RETURN_IF_ERROR(CheckProposal(method, *proposed));
    candidate = *std::move(proposed);
    if (phase == Phase::kChoose) candidate.Replan();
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
  if (!evaluator->HasSteps() && AsksForRefinement(job.report.options())) {
    job.report.add_warnings(
        "The model is too large for this preset to refine it or to search for "
        "a budget.");
  }
  RETURN_IF_ERROR(RunMethods(Phase::kRescale, *evaluator, candidate));
  if (Rescalings found = std::move(candidate.plan.rescalings); !found.empty()) {
    evaluator.reset();  // It holds the weights that are about to be replaced.
    RETURN_IF_ERROR(Rescale(found, prepared));
    ASSIGN_OR_RETURN(candidate, Start(prepared, selection, job, evaluator));
    candidate.plan.rescalings = std::move(found);
  }
  const std::vector<Layer>& layers = evaluator->network().layers;
  ASSIGN_OR_RETURN(
      const StatisticsByTensor statistics,
      GatherStatistics(evaluator->executor(), layers, candidate.plan,
                       job.data.calibration, job.runner));
  candidate.statistics = &statistics;
  VetoUncalibrated(evaluator->executor(), layers, candidate.plan, statistics,
                   candidate.vetoes);
  candidate.Replan();
  RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_CALIBRATE, prepared, candidate.plan));

  job.clock.Begin(v1::STAGE_REFINE);
  RETURN_IF_ERROR(Refine(*evaluator, candidate, job.report));
  evaluator->ReleaseSteps();
  return Planned{std::move(evaluator), std::move(candidate.plan)};
}

}  // namespace quantd
