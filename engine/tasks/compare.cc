#include <algorithm>
#include <functional>
#include <span>
#include <string_view>

#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"
#include "engine/base/stage_clock.h"
#include "engine/config/options.h"
#include "engine/measure/foreign_layers.h"
#include "engine/measure/latency.h"
#include "engine/onnx/source.h"
#include "engine/report/delivery_check.h"
#include "engine/report/report.h"
#include "engine/tasks/tasks.h"

namespace quantd {
namespace {

std::string TypeText(const ValueType& type) {
  return DTypeName(type.element) + (type.shape ? ShapeText(*type.shape) : "");
}

bool CanAgree(const ValueType& left, const ValueType& right) {
  return left.element == right.element &&
         (!left.shape || !right.shape ||
          std::ranges::equal(*left.shape, *right.shape,
                             [](int64_t one, int64_t other) {
                               return one < 0 || other < 0 || one == other;
                             }));
}

// Their order may differ.
absl::Status CheckSamePorts(std::string_view kind, std::span<const Port> first,
                            std::span<const Port> second) {
  for (const Port& port : first) {
    const auto twin = std::ranges::find(second, port.name, &Port::name);
    if (twin == second.end()) {
      return Invalid("the second model has no ", kind, " '", port.name, "'");
    }
    if (!CanAgree(port.type, twin->type)) {
      return Invalid(kind, " '", port.name, "' is ", TypeText(port.type),
                     " in the first model, but ", TypeText(twin->type),
                     " in the second");
    }
  }
  for (const Port& port : second) {
    if (std::ranges::count(first, port.name, &Port::name) > 0) continue;
    return Invalid("the first model has no ", kind, " '", port.name, "'");
  }
  return first.size() == second.size()
             ? absl::OkStatus()
             : Invalid("one model lists an ", kind, " twice");
}

// The second model of a comparison.
struct Contender {
  static absl::StatusOr<Contender> Load(const v1::Model& model,
                                        const Model& reference,
                                        const Host& host) {
    ASSIGN_OR_RETURN(Source source, LoadSource(model, host.open_blob));
    const Graph& graph = source.model.graph;
    RETURN_IF_ERROR(
        CheckSamePorts("input", reference.graph.inputs, graph.inputs));
    RETURN_IF_ERROR(
        CheckSamePorts("output", reference.graph.outputs, graph.outputs));
    ASSIGN_OR_RETURN(
        StockModel stock,
        StockModel::LoadCandidate(source.files, source.model, reference),
        _.SetPrepend() << NameOf(model) << ": ");
    return Contender{std::move(source), std::move(stock)};
  }

  absl::Status Judge(const Source& first, const StockModel& reference,
                     const Criteria& criteria, const SampleSet& samples,
                     const SampleRunner& runner, v1::Report& report) const {
    bool has_dynamic_ranges = false;
    ForEachNode(source.model.graph, [&](const Node& node) {
      has_dynamic_ranges |= node.op.starts_with("DynamicQuantize");
    });
    report.mutable_sizes()->set_float_bytes(first.files.TotalBytes());
    report.mutable_sizes()->set_quantized_bytes(source.files.TotalBytes());
    RETURN_IF_ERROR(
        CheckOutputs(
            reference,
            [&](const Sample& sample) { return stock.Run(sample.inputs); },
            &stock, criteria,
            has_dynamic_ranges ? samples.Rebatched() : samples, runner, report)
            .status());
    AnalyseForeignLayers(first.model, source.model, samples, runner, report);
    ReportFusion(stock.optimized_nodes(), report);
    return absl::OkStatus();
  }

  Source source;
  StockModel stock;
};

}  // namespace

absl::StatusOr<v1::Report> CompareModels(
    const v1::CompareModelsRequest& request, const Host& host) {
  v1::Report report;
  StageClock clock(host.on_progress, report);
  const SampleRunner runner(host.threads,
                            std::bind_front(&StageClock::Advance, &clock));

  clock.Begin(v1::STAGE_IMPORT);
  ASSIGN_OR_RETURN(*report.mutable_options(),
                   ResolveComparisonOptions(request.options()));
  const Batches none;
  DataSources sources{none, request.evaluation(), std::nullopt,
                      /*needs_calibration=*/false};
  if (request.options().has_random_batches() && request.runtime().empty()) {
    sources.random_batches = request.options().random_batches();
  } else if (request.evaluation().empty()) {
    return Invalid("there is no data to compare on; give at least one batch");
  }
  ASSIGN_OR_RETURN(const Source first,
                   LoadSource(request.reference(), host.open_blob));
  std::optional<Contender> second;
  if (request.runtime().empty()) {
    ASSIGN_OR_RETURN(second,
                     Contender::Load(request.candidate(), first.model, host));
  }
  ASSIGN_OR_RETURN(const StockModel reference,
                   StockModel::LoadOriginal(first.files, first.model),
                   _.SetPrepend() << NameOf(request.reference()) << ": ");

  clock.Begin(v1::STAGE_PREPARE);
  ASSIGN_OR_RETURN(
      const Datasets data,
      LoadDatasets(sources, host.open_blob, first.model, reference, runner));
  DescribeJob(data, /*calibrated=*/false, report);
  ASSIGN_OR_RETURN(
      const Criteria criteria,
      FindCriteria(first.model, reference, data, report.options(), runner));
  DescribeCriteria(criteria, report);

  clock.Begin(v1::STAGE_EVALUATE);
  if (second) {
    RETURN_IF_ERROR(second->Judge(first, reference, criteria, data.evaluation,
                                  runner, report));
  } else {
    const RunSample recall = [&](const Sample& sample) {
      return data.evaluation.LoadOutputs(sample.index,
                                         first.model.graph.outputs);
    };
    RETURN_IF_ERROR(CheckOutputs(reference, recall, /*timed=*/nullptr, criteria,
                                 data.evaluation, runner, report)
                        .status());
  }
  clock.End();

  report.set_model_name(
      (second ? request.candidate() : request.reference()).name());
  report.set_runtime(request.runtime());
  return report;
}

}  // namespace quantd
