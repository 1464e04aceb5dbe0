#include "engine/plan/planner.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/calibrate/calibrate.h"
#include "engine/plan/adopt.h"
#include "engine/refine/choose_rescalings.h"
#include "engine/refine/refined_weights.h"
#include "engine/refine/refiner.h"

namespace quantd {
namespace {

absl::StatusOr<Planned> MakePlan(Model& model, const Selection& selection,
                                 const v1::Options& options, const Job& job) {
  job.clock.Begin(v1::STAGE_PARTITION);
  ASSIGN_OR_RETURN(Network network, Network::Of(model, selection, options));
  v1::Plan outline = network.Outline(network.requested);
  RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_PARTITION, network.model(), outline));
  job.clock.Begin(v1::STAGE_ANNOTATE);
  RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_ANNOTATE, network.model(), outline));

  job.clock.Begin(v1::STAGE_CALIBRATE);
  Rescalings rescalings;
  if (!CanRunInSteps(network)) {
    if (AsksForRefinement(job.report.options())) {
      job.report.add_warnings(
          "The model is too large for this preset to refine it or to search "
          "for a budget.");
    }
  } else if (job.data.has_real_calibration) {
    ASSIGN_OR_RETURN(
        rescalings,
        ChooseRescalings(network, outline, job.report.options().min_sqnr(),
                         job.data.calibration, job.runner));
  }
  if (!rescalings.empty()) {
    RETURN_IF_ERROR(Rescale(rescalings, model));
    ASSIGN_OR_RETURN(network, Network::Of(model, selection, options));
    outline = network.Outline(network.requested);
  }
  auto executor =
      std::make_unique<Executor>(model, WatchedValues(network, outline));
  ASSIGN_OR_RETURN(const StatisticsByTensor statistics,
                   GatherStatistics(*executor, network.layers, outline,
                                    job.data.calibration, job.runner));
  Draft draft{.vetoes = network.requested};
  ASSIGN_OR_RETURN(draft.digests, HashWeights(network, job.runner));
  VetoUncalibrated(*executor, network.layers, outline, statistics,
                   draft.vetoes);
  draft.Replan(network, statistics);
  RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_CALIBRATE, model, draft.plan));

  job.clock.Begin(v1::STAGE_REFINE);
  RETURN_IF_ERROR(
      Refine({network, *executor, job.runner}, statistics, job, draft));
  *draft.plan.mutable_rescalings() = std::move(rescalings);
  return Planned{std::move(network), std::move(draft.plan),
                 std::move(draft.weights), std::move(executor),
                 std::move(draft.own_errors)};
}

absl::StatusOr<Planned> TakePlan(Model& model, const Selection& selection,
                                 const Instructions& asked, const Job& job) {
  job.clock.Begin(v1::STAGE_ANNOTATE);
  v1::Plan plan = *asked.plan;
  // For another graph, the first layer that differs is the better message.
  const absl::Status rescaled = Rescale(plan.rescalings(), model);
  ASSIGN_OR_RETURN(Network network,
                   Network::Of(model, selection, asked.options));
  ASSIGN_OR_RETURN(const int retrained, AdoptPlan(network, plan));
  RETURN_IF_ERROR(rescaled);

  v1::RefinedWeights weights;
  const bool has_refined = !plan.refined_weights_sha256().empty();
  if (retrained > 0) {
    job.report.add_warnings(absl::StrCat(
        retrained,
        " weight tensor(s) got new scales, since they have changed or their "
        "biases no longer fit",
        has_refined ? "; the plan's refined weights and biases were dropped"
                    : "",
        ". Activations keep the plan's ranges: see the clipped shares."));
  } else if (has_refined) {
    ASSIGN_OR_RETURN(weights, AdoptRefinedWeights(
                                  network, plan, asked.refined_weights.view()));
    if (weights.ByteSizeLong() < asked.refined_weights.size()) {
      job.report.add_warnings(
          "Some layers are no longer as the plan refined them, so their "
          "refined weights and biases were dropped.");
    }
  }
  auto executor =
      std::make_unique<Executor>(model, WatchedValues(network, plan));
  return Planned{std::move(network), std::move(plan), std::move(weights),
                 std::move(executor)};
}

}  // namespace

absl::StatusOr<Planned> Plan(Model& prepared, const Selection& selection,
                             const Instructions& asked, const Job& job) {
  if (!asked.plan) return MakePlan(prepared, selection, asked.options, job);
  ASSIGN_OR_RETURN(Planned planned, TakePlan(prepared, selection, asked, job),
                   _.SetPrepend() << asked.plan_name << ": ");
  return planned;
}

}  // namespace quantd
