#include "engine/report/delivery_check.h"

#include <optional>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/measure/latency.h"
#include "engine/report/report.h"
#include "engine/runtime/cpu.h"
#include "engine/targets/target.h"

namespace quantd {
namespace {

using Mode = OrtSession::Mode;

// Why ONNX Runtime's kernels on this CPU would misjudge the model, or empty.
std::string_view ReasonToRunAsWritten(const v1::Options& options,
                                      bool can_saturate) {
  if (options.format() != v1::FORMAT_QDQ) return "";
  if (!TargetFor(options).in_onnx_runtime) {
    return "The target's runtime does not run here, so Q and DQ were evaluated "
           "exactly, as they are written.";
  }
  if (!TargetFor(options).may_saturate && can_saturate && CpuSaturates()) {
    return "This CPU has no VNNI and would saturate where the target's does "
           "not, so Q and DQ were evaluated exactly, as they are written.";
  }
  return "";
}

}  // namespace

absl::StatusOr<double> CheckOutputs(const StockModel& original,
                                    const StockModel& candidate,
                                    Criteria criteria, const SampleSet& samples,
                                    const SampleRunner& runner,
                                    v1::Report& report) {
  criteria.is_final = true;
  ASSIGN_OR_RETURN(
      const Scores scores,
      ScoreSamples(
          criteria, samples, runner,
          [&](const Sample& sample) { return original.Run(sample.inputs); },
          [&](const Sample& sample) { return candidate.Run(sample.inputs); }));
  RETURN_IF_ERROR(scores.Conclude(report));
  return scores.SqnrDb();
}

absl::StatusOr<double> CheckDelivery(const StockModel& original,
                                     const ModelFiles& files,
                                     const Model& realized,
                                     const Delivery& delivery, const Job& job) {
  v1::Report& report = job.report;
  const v1::Options& options = report.options();
  if (!StockModel::IsOptimized(realized)) {
    report.add_warnings(
        "The graph is so large that it was checked without ONNX Runtime's "
        "fusions.");
  }
  report.set_exact_evaluation(
      ReasonToRunAsWritten(options, delivery.can_saturate));
  const bool exact = !report.exact_evaluation().empty();
  const bool for_runtime = TargetFor(options).in_onnx_runtime;

  std::optional<StockModel> stock;
  if (!exact || for_runtime || options.repeat() > 0) {
    ASSIGN_OR_RETURN(
        stock, StockModel::LoadDelivered(files, realized,
                                         NamedTarget(options).session_mode));
  }
  std::optional<StockModel> as_written;
  if (exact) {
    ASSIGN_OR_RETURN(as_written, StockModel::LoadDelivered(files, realized,
                                                           Mode::kAsWritten));
  }
  const SampleSet samples = delivery.has_dynamic_ranges
                                ? job.data.evaluation.Rebatched()
                                : job.data.evaluation;
  ASSIGN_OR_RETURN(
      const double sqnr_db,
      CheckOutputs(original, exact ? *as_written : *stock, delivery.criteria,
                   samples, job.runner, report));
  if (delivery.has_dynamic_ranges) {
    report.add_warnings(absl::StrCat(
        "A dynamic range covers a whole batch, and the ", samples.CountRows(),
        " evaluation samples ran in ", samples.size(),
        " batch(es). Larger batches can have more error."));
  }
  if (for_runtime && options.format() == v1::FORMAT_QDQ) {
    ReportFusion(stock->optimized_nodes(), report);
  }
  // Unasked, a time on the wrong runtime or CPU would only mislead.
  if (!exact || options.repeat() > 0) {
    RETURN_IF_ERROR(
        MeasureLatency(original, *stock, job.data.evaluation, report));
  }
  return sqnr_db;
}

}  // namespace quantd
