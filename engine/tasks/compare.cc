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
  if (request.options().has_random_batches()) {
    sources.random_batches = request.options().random_batches();
  } else if (request.evaluation().empty()) {
    return Invalid("there is no data to compare on; give at least one batch");
  }
  ASSIGN_OR_RETURN(const Source first,
                   LoadSource(request.reference(), host.open_blob));
  ASSIGN_OR_RETURN(const Source second,
                   LoadSource(request.candidate(), host.open_blob));
  const Graph& graph = first.model.graph;
  RETURN_IF_ERROR(
      CheckSamePorts("input", graph.inputs, second.model.graph.inputs));
  RETURN_IF_ERROR(
      CheckSamePorts("output", graph.outputs, second.model.graph.outputs));
  ASSIGN_OR_RETURN(const StockModel reference,
                   StockModel::LoadOriginal(first.files, first.model),
                   _.SetPrepend() << NameOf(request.reference()) << ": ");
  ASSIGN_OR_RETURN(
      const StockModel candidate,
      StockModel::LoadCandidate(second.files, second.model, first.model),
      _.SetPrepend() << NameOf(request.candidate()) << ": ");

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
  bool has_dynamic_ranges = false;
  ForEachNode(second.model.graph, [&](const Node& node) {
    has_dynamic_ranges |= node.op.starts_with("DynamicQuantize");
  });
  report.mutable_sizes()->set_float_bytes(first.files.TotalBytes());
  report.mutable_sizes()->set_quantized_bytes(second.files.TotalBytes());
  RETURN_IF_ERROR(CheckOutputs(reference, candidate, &candidate, criteria,
                               has_dynamic_ranges ? data.evaluation.Rebatched()
                                                  : data.evaluation,
                               runner, report)
                      .status());
  AnalyseForeignLayers(first.model, second.model, data.evaluation, runner,
                       report);
  ReportFusion(candidate.optimized_nodes(), report);
  clock.End();

  report.set_model_name(request.candidate().name());
  return report;
}

}  // namespace quantd
