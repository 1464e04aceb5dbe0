#include "engine/plan/planner.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "engine/calibrate/calibrate.h"
#include "engine/calibrate/choose_scales.h"
#include "engine/evaluate/layer_analysis.h"
#include "engine/plan/adopt.h"
#include "engine/plan/identity.h"
#include "engine/refine/screen.h"

namespace quantd {

absl::StatusOr<Planned> MakePlan(const Network& network, const Job& job) {
  job.clock.Begin(v1::STAGE_PARTITION);
  Vetoes vetoes = network.requested;
  v1::Plan plan = network.Outline(vetoes);
  RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_PARTITION, network, plan));

  job.clock.Begin(v1::STAGE_ANNOTATE);
  auto executor =
      std::make_unique<Executor>(network.model(), WatchedValues(network, plan));
  RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_ANNOTATE, network, plan));

  job.clock.Begin(v1::STAGE_CALIBRATE);
  ASSIGN_OR_RETURN(const StatisticsByTensor statistics,
                   GatherStatistics(*executor, network.layers, plan,
                                    job.data.calibration, job.runner));
  const auto replan = [&] {
    plan = network.Outline(vetoes);
    ChooseScales(network, statistics, plan);
    Sign(network, plan);
  };
  VetoUncalibrated(*executor, network.layers, plan, statistics, vetoes);
  replan();
  RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_CALIBRATE, network, plan));

  job.clock.Begin(v1::STAGE_REFINE);
  Screen screen(network, *executor,
                job.data.calibration.size() > 0 ? job.data.calibration
                                                : job.data.evaluation,
                job.runner);
  for (const v1::Precision precision :
       {v1::PRECISION_INTEGER, v1::PRECISION_WEIGHTS_ONLY}) {
    ASSIGN_OR_RETURN(const bool vetoed,
                     screen.VetoRuined(precision, plan, vetoes));
    if (vetoed) replan();
  }
  RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_REFINE, network, plan));
  return Planned{std::move(plan), std::move(executor), screen.errors()};
}

absl::StatusOr<Planned> TakePlan(const Network& network, v1::Plan plan,
                                 const Job& job) {
  job.clock.Begin(v1::STAGE_ANNOTATE);
  RETURN_IF_ERROR(AdoptPlan(network, plan, job.report));
  auto executor =
      std::make_unique<Executor>(network.model(), WatchedValues(network, plan));
  return Planned{std::move(plan), std::move(executor)};
}

}  // namespace quantd
