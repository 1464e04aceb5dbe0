#include "engine/pipeline.h"

#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "engine/evaluate/advice.h"
#include "engine/evaluate/delivery_check.h"
#include "engine/evaluate/job_facts.h"
#include "engine/evaluate/layer_analysis.h"
#include "engine/evaluate/verdict.h"
#include "engine/graph/export.h"
#include "engine/instructions.h"
#include "engine/integer/parts.h"
#include "engine/options.h"
#include "engine/passes/passes.h"
#include "engine/plan/identity.h"
#include "engine/plan/plan_file.h"
#include "engine/plan/planner.h"
#include "engine/quantize/annotate.h"
#include "engine/quantize/realize.h"
#include "engine/refine/refined_weights.h"
#include "engine/source.h"

namespace quantd {
namespace {

struct Realized {
  v1::Plan plan;
  Model model;
  Traits traits;
};

// The stages from partition to the analysis of layers: all that need the float
// model in the executor.
absl::StatusOr<Realized> QuantizeLayers(Model& prepared,
                                        const Selection& selection,
                                        const Instructions& asked,
                                        const Job& job, PlanFiles& saved) {
  ASSIGN_OR_RETURN(Planned planned, Plan(prepared, selection, asked, job));
  const Network& network = planned.network;
  DescribePlan(network, planned.plan, planned.weights, job.report);

  job.clock.Begin(v1::STAGE_REALIZE);
  const Model refined =
      WithRefinedWeights(network, planned.plan, planned.weights);
  saved.weights =
      SaveRefinedWeights(std::exchange(planned.weights, {}), planned.plan);
  if (!asked.plan) {
    RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_REFINE, refined, planned.plan));
  }
  ASSIGN_OR_RETURN(Model model, Realize(refined, PlanIndex(planned.plan)));

  job.clock.Begin(v1::STAGE_EVALUATE);
  RETURN_IF_ERROR(AnalyseLayers(
      {network, *planned.executor, job.runner}, planned.plan, refined, model,
      planned.own_errors, job.data.evaluation, job.report));
  Traits traits{CanSaturate(network.index, network.layers, planned.plan),
                HasDynamicRanges(planned.plan), FindClassAxes(network.model())};
  return Realized{std::move(planned.plan), std::move(model), std::move(traits)};
}

// Leaves the model without its weights, to make room for a runtime session.
absl::Status Deliver(Realized& realized, const Job& job,
                     QuantizeResult& result) {
  FinishForDelivery(job.report.options(), realized.model);
  RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_REALIZE, realized.model));
  ASSIGN_OR_RETURN(result.model, ExportModel(realized.model));
  ASSIGN_OR_RETURN(result.parts,
                   ExportParts(realized.model, *result.model, realized.plan,
                               job.data.evaluation));
  realized.model.constants.clear();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<QuantizeResult> Quantize(const v1::QuantizeModelRequest& request,
                                        const Host& host) {
  QuantizeResult result;
  v1::Report& report = result.report;
  StageClock clock(host.on_progress, report);
  StageDumps dumps(request.dump_stages());
  const SampleRunner runner(host.threads,
                            std::bind_front(&StageClock::Advance, &clock));

  clock.Begin(v1::STAGE_IMPORT);
  ASSIGN_OR_RETURN(const Instructions asked,
                   Instructions::Read(request, host.open_blob));
  *report.mutable_options() = asked.options;
  report.set_model_name(request.model().name());
  ASSIGN_OR_RETURN(Source source, LoadSource(request.model(), host.open_blob,
                                             OpsetFor(asked.options)));
  ASSIGN_OR_RETURN(const Selection selection,
                   Selection::Match(asked.options, source.model));
  ASSIGN_OR_RETURN(const StockModel original,
                   StockModel::LoadOriginal(source.files, source.model),
                   _.SetPrepend() << NameOf(request.model()) << ": ");
  RETURN_IF_ERROR(dumps.Add(v1::STAGE_IMPORT, source.model));

  clock.Begin(v1::STAGE_PREPARE);
  const uint32_t rewrites =
      Prepare(source.model,
              asked.plan ? asked.plan->format_version() : kLatestRewrites);
  RETURN_IF_ERROR(dumps.Add(v1::STAGE_PREPARE, source.model));
  ASSIGN_OR_RETURN(
      const Datasets data,
      LoadDatasets(asked.SourcesOf(request, source.model), host.open_blob,
                   source.model, original, runner));
  DescribeJob(data,
              asked.calibrates() || (!asked.plan && data.has_real_calibration),
              report);

  const Job job{data, runner, clock, dumps, report};
  ASSIGN_OR_RETURN(Realized realized, QuantizeLayers(source.model, selection,
                                                     asked, job, result.plan));
  source.model.constants.clear();
  RETURN_IF_ERROR(Deliver(realized, job, result));
  ASSIGN_OR_RETURN(const std::optional<Drop> drop,
                   CheckDelivery(original, *result.model, realized.model,
                                 realized.traits, job));
  clock.End();

  report.mutable_sizes()->set_float_bytes(source.files.TotalBytes());
  report.mutable_sizes()->set_quantized_bytes(result.model->TotalBytes());
  *report.mutable_verdict() =
      Judge(report, drop, RecallCheck(*result.model, report, realized.plan));
  if (asked.plan) {
    realized.plan.set_format_version(asked.plan->format_version());
  } else {
    SetFormatVersion(rewrites, realized.plan);
  }
  FitToLimit(asked.plan ? &*asked.plan : nullptr, realized.plan);
  ASSIGN_OR_RETURN(result.plan.json, PlanToJson(realized.plan));
  if (result.plan.json.size() > kMaxPlanBytes) {
    report.add_warnings(
        "The plan has so many layers that it is too large to be used again.");
  }
  Advise(report);
  if (!report.verdict().passed()) {
    result.model.reset();
    result.parts.clear();
  }
  result.stages = dumps.Take();
  return result;
}

}  // namespace quantd
