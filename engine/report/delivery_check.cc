#include "engine/report/delivery_check.h"

#include <optional>
#include <string_view>
#include <vector>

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
                                    const StockModel* timed, Criteria criteria,
                                    const SampleSet& samples,
                                    const SampleRunner& runner,
                                    v1::Report& report) {
  criteria.is_final = true;
  ASSIGN_OR_RETURN(
      const Scores scores,
      ScoreSamples(
          criteria, samples, runner,
          [&](const Sample& sample) { return original.Run(sample.inputs); },
          [&](const Sample& sample) { return candidate.Run(sample.inputs); }));
  const v1::Sizes& sizes = report.sizes();
  std::vector<Figure> costs = {
      {"size_ratio",
       {},
       Exactly(1.0 * sizes.quantized_bytes() / sizes.float_bytes())}};
  if (timed) {
    ASSIGN_OR_RETURN(const Sample first, samples.First(1).Unbatched().Load(0));
    ASSIGN_OR_RETURN(const std::optional<Figure> latency,
                     MeasureLatency(original, *timed, first, report));
    if (latency) costs.push_back(*latency);
  }
  RETURN_IF_ERROR(scores.Conclude(costs, report));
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
  // Unasked, a time on the wrong runtime or CPU would only mislead.
  const StockModel* timed = !exact || options.repeat() > 0 ? &*stock : nullptr;
  ASSIGN_OR_RETURN(
      const double sqnr_db,
      CheckOutputs(original, exact ? *as_written : *stock, timed,
                   delivery.criteria, samples, job.runner, report));
  if (delivery.has_dynamic_ranges) {
    report.add_warnings(absl::StrCat(
        "A dynamic range covers a whole batch, and the ", samples.CountRows(),
        " evaluation samples ran in ", samples.size(),
        " batch(es). Larger batches can have more error."));
  }
  if (for_runtime && options.format() == v1::FORMAT_QDQ) {
    ReportFusion(stock->optimized_nodes(), report);
  }
  return sqnr_db;
}

}  // namespace quantd
