#include "engine/pipeline.h"

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/version.h"
#include "engine/calibrate/calibrate.h"
#include "engine/calibrate/choose_scales.h"
#include "engine/data/datasets.h"
#include "engine/evaluate/final_check.h"
#include "engine/evaluate/layer_analysis.h"
#include "engine/graph/export.h"
#include "engine/options.h"
#include "engine/passes/passes.h"
#include "engine/quantize/annotate.h"
#include "engine/quantize/realize.h"
#include "engine/refine/screen.h"
#include "engine/runtime/dnnl_kernels.h"
#include "engine/source.h"
#include "engine/stage_clock.h"

namespace quantd {
namespace {

constexpr uint32_t kReportFormatVersion = 1;

// Leaves `realized` without its weights, to make room for a runtime session.
absl::StatusOr<ModelFiles> Deliver(Model& realized, v1::Report& report) {
  Editor editor(realized);
  ExpandGelu(editor);
  if (!StockModel::IsOptimized(realized)) {
    report.add_warnings(
        "The graph is so large that it was checked without ONNX Runtime's "
        "fusions.");
  }
  ASSIGN_OR_RETURN(ModelFiles files, ExportModel(realized));
  realized.constants.clear();
  return files;
}

void DescribeJob(const Datasets& data, const v1::Plan& plan,
                 v1::Report& report) {
  report.set_format_version(kReportFormatVersion);
  report.mutable_samples()->set_calibration(data.calibration.size());
  report.mutable_samples()->set_evaluation(data.evaluation.size());
  report.mutable_samples()->set_evaluation_source(data.evaluation_source);
  report.mutable_warnings()->Add(data.warnings.begin(), data.warnings.end());
  if (std::ranges::none_of(plan.layers(), [](const v1::LayerPlan& layer) {
        return layer.precision() == v1::PRECISION_INTEGER ||
               layer.precision() == v1::PRECISION_WEIGHTS_ONLY;
      })) {
    report.add_warnings(
        "Nothing was quantized. Each layer's row gives its reason.");
  }
  const auto random =
      std::ranges::find_if(plan.layers(), [](const v1::LayerPlan& layer) {
        return layer.op_type().starts_with("Random") ||
               layer.op_type() == "Bernoulli";
      });
  if (random != plan.layers().end()) {
    report.add_warnings(
        absl::StrCat("Node '", random->name(),
                     "' draws random numbers, so the figures count "
                     "its noise as error. Make the noise an input to measure "
                     "the quantization alone."));
  }
  v1::Environment& environment = *report.mutable_environment();
  environment.set_quantd_version(Version());
  environment.set_onnxruntime_version(OnnxRuntimeVersion());
  environment.set_onednn_version(OneDnnVersion());
  environment.set_cpu_isa(OneDnnIsa());
}

// The stages from partition to the analysis of layers: all that need the float
// model in the executor. Returns the realized model.
absl::StatusOr<Model> QuantizeLayers(const Model& model,
                                     std::span<const std::string> excluded,
                                     const Datasets& data,
                                     const SampleRunner& runner,
                                     StageClock& clock, v1::Report& report) {
  const v1::Options& options = report.options();

  clock.Begin(v1::STAGE_PARTITION);
  const GraphIndex index(model);
  const std::vector<Layer> layers = FindLayers(index);
  Vetoes vetoes = Exclude(layers, excluded);
  v1::Plan plan = Partition(layers, vetoes);

  clock.Begin(v1::STAGE_ANNOTATE);
  Annotate(index, layers, options.target(), plan);

  clock.Begin(v1::STAGE_CALIBRATE);
  auto watched = AnalysedValues(layers, plan);
  for (const v1::TensorPlan& grid : plan.activations()) {
    watched.insert(grid.name());
  }
  const Executor executor(model, watched);
  ASSIGN_OR_RETURN(
      const StatisticsByTensor statistics,
      GatherStatistics(executor, layers, plan, data.calibration, runner));
  const auto replan = [&] {
    plan = Partition(layers, vetoes);
    Annotate(index, layers, options.target(), plan);
    ChooseScales(index, layers, statistics, options.calibrate_mode(), plan);
  };
  VetoUncalibrated(executor, layers, plan, statistics, vetoes);
  replan();

  clock.Begin(v1::STAGE_REFINE);
  const Screen screen(executor, index, layers, data.calibration, runner);
  ASSIGN_OR_RETURN(const OwnErrors own_errors,
                   screen.Try(v1::PRECISION_INTEGER, plan));
  if (screen.VetoRuined(own_errors, plan, vetoes)) replan();
  ASSIGN_OR_RETURN(const OwnErrors weight_errors,
                   screen.Try(v1::PRECISION_WEIGHTS_ONLY, plan));
  if (screen.VetoRuined(weight_errors, plan, vetoes)) replan();

  clock.Begin(v1::STAGE_REALIZE);
  Model realized = Realize(model, PlanIndex(plan));

  clock.Begin(v1::STAGE_EVALUATE);
  DescribeJob(data, plan, report);
  RETURN_IF_ERROR(AnalyseLayers(executor, realized, layers, plan, own_errors,
                                data.evaluation, runner, report));
  return realized;
}

}  // namespace

absl::StatusOr<QuantizeResult> Quantize(const v1::QuantizeModelRequest& request,
                                        const Host& host) {
  v1::Report report;
  StageClock clock(host.on_progress, report);
  const SampleRunner runner(host.threads,
                            std::bind_front(&StageClock::Advance, &clock));

  clock.Begin(v1::STAGE_IMPORT);
  ASSIGN_OR_RETURN(*report.mutable_options(),
                   ResolveOptions(request.options()));
  ASSIGN_OR_RETURN(Source source, LoadSource(request.model(), host.open_blob));
  ASSIGN_OR_RETURN(const StockModel original,
                   StockModel::LoadOriginal(source.files, source.model),
                   _.SetPrepend() << NameOf(request.model()) << ": ");
  ASSIGN_OR_RETURN(const std::vector<std::string> excluded,
                   ExcludedNodes(report.options(), source.model));

  clock.Begin(v1::STAGE_PREPARE);
  Prepare(source.model);
  ASSIGN_OR_RETURN(
      const Datasets data,
      LoadDatasets(request, host.open_blob, source.model, original, runner));

  ASSIGN_OR_RETURN(Model realized, QuantizeLayers(source.model, excluded, data,
                                                  runner, clock, report));
  source.model.constants.clear();
  ASSIGN_OR_RETURN(ModelFiles files, Deliver(realized, report));
  ASSIGN_OR_RETURN(const StockModel delivered,
                   StockModel::LoadDelivered(files, realized));
  RETURN_IF_ERROR(CheckOutputs(original, delivered, source.model.graph.outputs,
                               data.evaluation, runner, report));
  clock.End();

  report.mutable_sizes()->set_float_bytes(source.files.TotalBytes());
  report.mutable_sizes()->set_quantized_bytes(files.TotalBytes());
  *report.mutable_verdict() = Judge(report);
  if (!report.verdict().passed()) return QuantizeResult{std::move(report)};
  return QuantizeResult{std::move(report), std::move(files)};
}

}  // namespace quantd
