#include "engine/report/delivery_check.h"

#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/config/scheme.h"
#include "engine/measure/latency.h"
#include "engine/report/report.h"
#include "engine/runtime/cpu.h"
#include "engine/targets/target.h"

namespace quantd {
namespace {

using Mode = OrtSession::Mode;

// What is run in place of the target's own kernels, and why. Empty if they run.
std::string StandIn(const v1::Options& options, const Delivery& delivery) {
  const Target& target = TargetFor(options);
  const std::string_view halves =
      delivery.rounded_as_half ? ", with every float16 tensor rounded" : "";
  if (options.format() == v1::FORMAT_QDQ && !target.in_onnx_runtime) {
    return absl::StrCat(
        target.runtime,
        " was not run, since the server lacks it. The figures are from ONNX "
        "Runtime on the CPU, running each operator as it is written",
        halves,
        ". In Python, result.verify() checks the model where it will run.");
  }
  if (delivery.rounded_as_half) {
    return absl::StrCat(
        "No GPU was run. The figures are from ONNX Runtime on the CPU", halves,
        ".");
  }
  if (options.format() == v1::FORMAT_QDQ && !target.may_saturate &&
      delivery.can_saturate && CpuSaturates()) {
    return "This CPU has no VNNI and would saturate where the target's does "
           "not, so Q and DQ were evaluated exactly, as they are written.";
  }
  return "";
}

}  // namespace

absl::StatusOr<double> CheckOutputs(const StockModel& original,
                                    const RunSample& candidate,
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
          candidate));
  const v1::Sizes& sizes = report.sizes();
  std::vector<Figure> costs;
  if (sizes.float_bytes() > 0) {
    costs.push_back(
        {"size_ratio",
         {},
         Exactly(1.0 * sizes.quantized_bytes() / sizes.float_bytes())});
  }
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
  report.set_exact_evaluation(StandIn(options, delivery));
  const bool exact = !report.exact_evaluation().empty();
  const bool for_runtime = TargetFor(options).in_onnx_runtime;

  std::optional<StockModel> stock;
  if (!exact || for_runtime || options.repeat() > 0) {
    // The optimizer takes float8 for integers, and fuses it wrongly.
    const bool is_float8 = MakeScheme(options)->input_type == DType::kFloat8;
    ASSIGN_OR_RETURN(stock, StockModel::LoadDelivered(
                                files, realized,
                                is_float8 ? Mode::kAsWritten
                                          : NamedTarget(options).session_mode));
  }
  std::optional<StockModel> as_written;
  if (exact) {
    ASSIGN_OR_RETURN(as_written, StockModel::LoadDelivered(files, realized,
                                                           Mode::kAsWritten));
  }
  if (delivery.rounded_as_half) {
    // The files themselves must run too.
    ASSIGN_OR_RETURN(const Sample first, job.data.evaluation.Load(0));
    RETURN_IF_ERROR(as_written->Run(first.inputs).status());
    as_written.reset();
    ASSIGN_OR_RETURN(as_written,
                     StockModel::LoadDelivered(*delivery.rounded_as_half,
                                               realized, Mode::kAsWritten));
  }
  const StockModel& judged = exact ? *as_written : *stock;
  const SampleSet samples = delivery.has_dynamic_ranges
                                ? job.data.evaluation.Rebatched()
                                : job.data.evaluation;
  // Unasked, a time on the wrong runtime or CPU would only mislead.
  const StockModel* timed = !exact || options.repeat() > 0 ? &*stock : nullptr;
  ASSIGN_OR_RETURN(
      const double sqnr_db,
      CheckOutputs(
          original,
          [&](const Sample& sample) { return judged.Run(sample.inputs); },
          timed, delivery.criteria, samples, job.runner, report));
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
