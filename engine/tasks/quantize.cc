#include "engine/tasks/quantize.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "engine/config/effort.h"
#include "engine/config/options.h"
#include "engine/lower/half_precision.h"
#include "engine/lower/integer/integer_format.h"
#include "engine/lower/realize.h"
#include "engine/measure/layer_analysis.h"
#include "engine/onnx/export.h"
#include "engine/onnx/source.h"
#include "engine/passes/passes.h"
#include "engine/plan/adopt.h"
#include "engine/plan/identity.h"
#include "engine/plan/outline.h"
#include "engine/plan/plan_file.h"
#include "engine/plan/saved_form.h"
#include "engine/report/delivery_check.h"
#include "engine/report/report.h"
#include "engine/tasks/fit_to_target.h"
#include "engine/tasks/folder.h"
#include "engine/tasks/instructions.h"

namespace quantd {
namespace {

// How many times longer a job may take with another setting.
constexpr int kMostSlowdown = 30;

struct Realized {
  Plan plan;
  v1::Plan saved;
  Model model;
  Delivery delivery;
};

// The inputs and the nodes, which is all that StockModel reads.
Model WithoutWeights(const Model& model) {
  Model bare{.graph = {.inputs = model.graph.inputs}};
  ForEachNode(model.graph, [&](const Node& node) {
    bare.graph.nodes.push_back({.op = node.op,
                                .inputs = node.inputs,
                                .name = node.name,
                                .domain = node.domain});
  });
  return bare;
}

// As QuantizeModelResponse.evaluated.
std::vector<v1::SamplePlace> PlacesOfEvaluation(const Datasets& data) {
  constexpr size_t kMostPlaces = 10000;
  if (data.evaluation_source == v1::EVALUATION_SOURCE_RANDOM) return {};
  std::vector<v1::SamplePlace> places(
      std::min(data.evaluation.size(), kMostPlaces));
  for (size_t i = 0; i < places.size(); ++i) {
    const SampleLocation& location = data.evaluation.location(i);
    places[i].set_batch(location.index);
    if (location.first_row) places[i].set_row(*location.first_row);
  }
  return places;
}

// A user's plan, in place of the search.
absl::StatusOr<Planned> TakePlan(Model& model, const Selection& selection,
                                 const Instructions& asked, const Job& job) {
  job.clock.Begin(v1::STAGE_ANNOTATE);
  // For another graph, the first layer that differs is the better message.
  const absl::Status rescaled = Rescale(RescalingsOf(*asked.plan), model);
  ASSIGN_OR_RETURN(Network network,
                   Network::Of(model, selection, asked.options));
  int retrained = 0;
  ASSIGN_OR_RETURN(Plan plan, AdoptPlan(network, *asked.plan, retrained));
  RETURN_IF_ERROR(rescaled);
  const std::string& sha256 = asked.plan->refined_weights_sha256();
  if (retrained > 0) {
    job.report.add_warnings(absl::StrCat(
        retrained,
        " weight tensor(s) got new scales, since they have changed or their "
        "biases no longer fit",
        sha256.empty() ? ""
                       : "; the plan's refined weights and biases were dropped",
        ". Activations keep the plan's ranges: see the clipped shares."));
  } else if (!sha256.empty()) {
    ASSIGN_OR_RETURN(const bool dropped,
                     AdoptFittedWeights(network, asked.refined_weights.view(),
                                        sha256, plan));
    if (dropped) {
      job.report.add_warnings(
          "Some layers are no longer as the plan refined them, so their "
          "refined weights and biases were dropped.");
    }
  }
  return Planned{
      std::make_unique<Evaluator>(std::move(network), plan, job.criteria,
                                  job.data, job.runner),
      std::move(plan)};
}

// The stages from partition to the analysis of layers: all that need the float
// model in the executor.
absl::StatusOr<Realized> QuantizeLayers(Model& prepared,
                                        const Selection& selection,
                                        const Instructions& asked,
                                        const Job& job, PlanFiles& files) {
  Planned planned;
  if (asked.plan) {
    ASSIGN_OR_RETURN(planned, TakePlan(prepared, selection, asked, job),
                     _.SetPrepend() << asked.plan_name << ": ");
  } else {
    ASSIGN_OR_RETURN(planned, SearchForPlan(prepared, selection, job));
  }
  auto& [evaluator, plan, error_shares] = planned;
  const Network& network = evaluator->network();
  DescribePlan(network, plan, job.report);

  job.clock.Begin(v1::STAGE_REALIZE);
  const Model fitted = WithFittedWeights(prepared, plan, plan.fitted);
  ASSIGN_OR_RETURN(v1::Plan saved,
                   SavePlan(network, job.runner, plan, files.weights));
  if (!asked.plan) {
    RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_REFINE, fitted, plan));
  }
  ASSIGN_OR_RETURN(Model model, Realize(fitted, plan));

  job.clock.Begin(v1::STAGE_EVALUATE);
  RETURN_IF_ERROR(AnalyseLayers(*evaluator, plan, fitted, model, job.report));
  for (v1::LayerReport& row : *job.report.mutable_layers()) {
    const auto share = error_shares.find(row.name());
    if (share != error_shares.end()) row.set_error_share(share->second);
  }
  Delivery delivery{job.criteria, CanSaturate(network, plan),
                    plan.HasDynamicRanges()};
  return Realized{std::move(plan), std::move(saved), std::move(model),
                  std::move(delivery)};
}

// An NPU computes in float16 whatever the model leaves in float32.
Plan WithFloatsAsOnNpu(const Realized& realized, const v1::Report& report) {
  if (!realized.plan.target().falls_back) return {};
  Plan plan = realized.plan;
  for (const Node& node : realized.model.graph.nodes) {
    const auto layer = plan.layers.find(node.name);
    if (layer == plan.layers.end()) continue;
    layer->second.float16 =
        layer->second.precision == v1::PRECISION_FLOAT && !node.Is("Cast") &&
        std::ranges::count(report.cpu_fallbacks(), node.name,
                           &v1::CpuFallback::node) == 0;
  }
  return plan;
}

// Leaves the model without its weights, to make room for a runtime session.
absl::Status Deliver(Realized& realized, const Job& job,
                     QuantizeResult& result) {
  FinishForDelivery(job.report.options(), realized.model);
  if (realized.plan.HasFloat16()) {
    NarrowToHalf(realized.plan, realized.model);
    ASSIGN_OR_RETURN(realized.delivery.rounded_as_half,
                     ExportInPlace(RoundedAsHalf(realized.model)));
  } else if (const Plan as_run = WithFloatsAsOnNpu(realized, job.report);
             as_run.HasFloat16()) {
    Model twin = realized.model;
    NarrowToHalf(as_run, twin);
    ASSIGN_OR_RETURN(realized.delivery.rounded_as_half,
                     ExportInPlace(RoundedAsHalf(std::move(twin))));
  }
  RETURN_IF_ERROR(job.dumps.Add(v1::STAGE_REALIZE, realized.model));
  ASSIGN_OR_RETURN(result.model, ExportModel(realized.model));
  ASSIGN_OR_RETURN(result.parts,
                   ExportParts(realized.model, *result.model, realized.plan,
                               job.data.evaluation));
  realized.model.constants.clear();
  realized.plan = {};
  return absl::OkStatus();
}

// Empty if the report misses none of its task's defaults.
std::string MissedDefault(const Criteria& criteria, const v1::Report& report) {
  for (const Requirement& requirement : criteria.task.defaults) {
    for (const v1::MetricReport& metric : report.metrics()) {
      if (std::ranges::count(metric.requirements(), requirement.Text()) > 0 &&
          !requirement.IsMetBy(metric.value())) {
        return requirement.Text();
      }
    }
  }
  return "";
}

// Random inputs say little, so with those the plan's record of the same bytes
// counts. With real ones, the plan gets a new record.
absl::Status Check(const StockModel& original, const ModelFiles& delivered,
                   const Instructions& asked, const Job& job,
                   Realized& realized) {
  const bool is_random =
      job.data.evaluation_source == v1::EVALUATION_SOURCE_RANDOM;
  std::optional<v1::CheckedModel>& known = realized.delivery.criteria.known;
  if (is_random && asked.plan) known = RecallCheck(delivered, *asked.plan);
  ASSIGN_OR_RETURN(const double sqnr_db,
                   CheckDelivery(original, delivered, realized.model,
                                 realized.delivery, job));
  v1::CheckedModel check;
  check.set_sqnr_db(sqnr_db);
  check.set_passed_by_task(job.criteria.has_floor &&
                           job.report.verdict().passed() &&
                           sqnr_db < kRuinedSqnrDb);
  check.set_missed_default(MissedDefault(job.criteria, job.report));
  if (known || !is_random) {
    NoteCheck(delivered, known.value_or(check), realized.saved);
  }
  return absl::OkStatus();
}

// All of a job but the advice. `explains` is as in Job.
absl::StatusOr<QuantizeResult> Attempt(const v1::QuantizeModelRequest& request,
                                       const Host& host, bool explains) {
  QuantizeResult result;
  v1::Report& report = result.report;
  StageClock clock(host.on_progress, report);
  StageDumps dumps(request.dump_stages());
  const SampleRunner runner(host.threads,
                            std::bind_front(&StageClock::Advance, &clock));

  clock.Begin(v1::STAGE_IMPORT);
  ASSIGN_OR_RETURN(Instructions asked,
                   Instructions::Read(request, host.open_blob));
  report.set_model_name(request.model().name());
  ASSIGN_OR_RETURN(Source source, asked.Load(request.model(), host.open_blob));
  ASSIGN_OR_RETURN(const Selection selection,
                   Selection::Match(asked.options, source.model));
  // For the final check, which loads the model when the engine has let it go.
  const Model imported = WithoutWeights(source.model);
  ASSIGN_OR_RETURN(
      std::optional<StockModel> probe,
      StockModel::LoadForProbing(std::exchange(source.detached, {}), imported),
      _.SetPrepend() << NameOf(request.model()) << ": ");
  RETURN_IF_ERROR(dumps.Add(v1::STAGE_IMPORT, source.model));

  clock.Begin(v1::STAGE_PREPARE);
  const uint32_t rewrites =
      Prepare(source.model,
              asked.plan ? asked.plan->format_version() : kLatestRewrites);
  asked.AdaptTo(request, source.model);
  *report.mutable_options() = asked.options;
  if (asked.plan && request.calibration().empty() &&
      request.evaluation().empty()) {
    RETURN_IF_ERROR(AssumeShapes(asked.plan->input_shapes(), source.model))
            .SetPrepend()
        << asked.plan_name << ": ";
  }
  ASSIGN_OR_RETURN(const Datasets data,
                   LoadDatasets(asked.SourcesOf(request, source.model),
                                host.open_blob, source.model, *probe, runner));
  // The samples go on reading these ports, whatever becomes of the model's.
  const std::vector<Port> sampled_inputs = std::move(source.model.graph.inputs);
  source.model.graph.inputs = sampled_inputs;
  ASSIGN_OR_RETURN(
      const InputShapes shapes,
      FitToTarget(TargetFor(asked.options), data, source.model, report));
  RETURN_IF_ERROR(dumps.Add(v1::STAGE_PREPARE, source.model));
  result.evaluated = PlacesOfEvaluation(data);
  if (IsCachingDecoder(source.model)) {
    report.add_warnings(
        "This looks like a decoder. Quantize the folder that it was exported "
        "in, on token "
        "ids: that takes methods made for decoders, which are far more "
        "accurate.");
  }
  DescribeJob(data,
              asked.calibrates() || (!asked.plan && data.has_real_calibration),
              report);

  ASSIGN_OR_RETURN(
      const Criteria criteria,
      FindCriteria(source.model, *probe, data, asked.options, runner));
  probe.reset();
  DescribeCriteria(criteria, report);
  report.mutable_sizes()->set_float_bytes(source.files.TotalBytes());
  const Job job{data, criteria, runner, clock, dumps, report, explains};
  ASSIGN_OR_RETURN(Realized realized, QuantizeLayers(source.model, selection,
                                                     asked, job, result.plan));
  source.model.constants.clear();
  RETURN_IF_ERROR(Deliver(realized, job, result));
  report.mutable_sizes()->set_quantized_bytes(result.model->TotalBytes());
  clock.BeginStep("load the float model");
  ASSIGN_OR_RETURN(const StockModel original,
                   StockModel::LoadOriginal(source.files, imported),
                   _.SetPrepend() << NameOf(request.model()) << ": ");
  clock.BeginStep("check in ONNX Runtime");
  RETURN_IF_ERROR(Check(original, *result.model, asked, job, realized));
  clock.End();

  *realized.saved.mutable_input_shapes() =
      asked.plan && shapes.empty() ? asked.plan->input_shapes() : shapes;
  SetFormatVersion(rewrites, realized.saved);
  if (asked.plan) {
    realized.saved.set_format_version(asked.plan->format_version());
  }
  FitToLimit(asked.plan ? &*asked.plan : nullptr, realized.saved);
  ASSIGN_OR_RETURN(result.plan.json, PlanToJson(realized.saved));
  if (result.plan.json.size() > kMaxPlanBytes) {
    report.add_warnings(
        "The plan has so many layers that it is too large to be used again.");
  }
  if (!report.verdict().passed()) {
    result.model.reset();
    result.parts.clear();
  }
  result.stages = dumps.Take();
  return result;
}

// Runs the job again after a failure, as a step of its last stage.
absl::StatusOr<v1::Report> Retry(v1::QuantizeModelRequest request, Host host,
                                 const std::string& step, bool explains) {
  request.clear_dump_stages();
  if (host.on_progress) {
    host.on_progress = [&step,
                        pass_on = host.on_progress](v1::Progress progress) {
      progress.set_stage(v1::STAGE_EVALUATE);
      progress.set_step(step);
      pass_on(progress);
    };
  }
  ASSIGN_OR_RETURN(QuantizeResult result, Attempt(request, host, explains));
  return std::move(result.report);
}

// Finds which layers are to blame, and a setting that passes. The verdict
// stands without either, so their errors are not the job's.
std::optional<Remedy> Investigate(const v1::QuantizeModelRequest& request,
                                  const Host& host,
                                  absl::Duration first_attempt,
                                  v1::Report& report) {
  // A worker that runs out of time loses the verdict too.
  const auto has_time = [&] {
    return absl::Now() + (kMostSlowdown * first_attempt) < host.deadline;
  };
  if (!has_time() || request.has_plan() ||
      report.samples().calibration() == 0 ||
      report.samples().evaluation_source() == v1::EVALUATION_SOURCE_RANDOM ||
      report.sizes().float_bytes() > kLargeWeightBytes) {
    return std::nullopt;
  }
  if (std::ranges::none_of(report.layers(),
                           &v1::LayerReport::has_error_share)) {
    const auto again =
        Retry(request, host, "find the layers to blame", /*explains=*/true);
    if (again.ok()) *report.mutable_layers() = again->layers();
  }
  for (Remedy& remedy : RemediesFor(report)) {
    if (!has_time()) break;
    v1::QuantizeModelRequest other = request;
    other.mutable_options()->MergeFrom(remedy.options);
    const auto tried =
        Retry(other, host, absl::StrCat("try another ", remedy.option),
              /*explains=*/false);
    if (!tried.ok() || !tried->verdict().passed()) continue;
    remedy.outcome = tried->verdict().summary();
    return remedy;
  }
  return std::nullopt;
}

}  // namespace

absl::StatusOr<QuantizeResult> Quantize(const v1::QuantizeModelRequest& request,
                                        const Host& host) {
  const absl::Time begun = absl::Now();
  if (request.has_folder()) {
    ASSIGN_OR_RETURN(const std::optional<Layout> layout,
                     FindLayout(request, host.open_blob));
    return layout ? QuantizeLayout(request, *layout, begun, host)
                  : QuantizeEach(request, host);
  }
  ASSIGN_OR_RETURN(QuantizeResult result,
                   Attempt(request, host, /*explains=*/false));
  v1::Report& report = result.report;
  std::optional<Remedy> remedy;
  if (!report.verdict().passed()) {
    const absl::Time start = absl::Now();
    remedy = Investigate(request, host, start - begun, report);
    v1::StageTime& last = *report.mutable_stages()->rbegin();
    last.set_seconds(last.seconds() +
                     absl::ToDoubleSeconds(absl::Now() - start));
  }
  Advise(remedy, report);
  return result;
}

}  // namespace quantd
