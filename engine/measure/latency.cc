#include "engine/measure/latency.h"

#include <algorithm>
#include <ctime>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/runtime/cpu.h"
#include "engine/targets/target.h"

namespace quantd {
namespace {

// Without `repeat`, the final check has warmed both models up, and timing stops
// at whichever of these comes first.
constexpr uint32_t kDefaultRuns = 10;
constexpr double kDefaultBudgetMs = 100;
constexpr uint32_t kDefaultWarmUp = 10;
constexpr double kMostRatio = 1000;
// A race has at least so many turns, and more while it has time left.
constexpr size_t kMinTurns = 7;
constexpr double kRaceMs = 100;

// A model runs on the calling thread, whose own clock leaves out other jobs.
double ThreadMilliseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return (1e3 * now.tv_sec) + (1e-6 * now.tv_nsec);
}

absl::StatusOr<double> Milliseconds(const StockModel& model,
                                    const Sample& sample) {
  const double start = ThreadMilliseconds();
  RETURN_IF_ERROR(model.Run(sample.inputs).status());
  return ThreadMilliseconds() - start;
}

std::string Summarize(const v1::LatencyReport& latency, const Target& target) {
  const double speedup = latency.float_ms() / latency.quantized_ms();
  const std::string& cpu = CpuName();
  const bool is_target = target.runs_here && target.runs_here();
  return absl::StrFormat(
      "The quantized model is %.2f times %s the float one in ONNX Runtime %s "
      "on %s%s.",
      speedup < 1 ? 1 / speedup : speedup,
      speedup < 1 ? "SLOWER than" : "as fast as", OnnxRuntimeVersion(),
      cpu.empty() ? "the server's CPU" : cpu,
      is_target ? "" : ", which is not its target");
}

}  // namespace

absl::StatusOr<std::optional<Figure>> MeasureLatency(
    const StockModel& reference, const StockModel& candidate,
    const Sample& sample, v1::Report& report) {
  const v1::Options& options = report.options();
  const bool asked = options.has_repeat();
  if (asked && options.repeat() == 0) return std::nullopt;
  const uint64_t reloaded = reference.BytesToTime() + candidate.BytesToTime();
  if (!asked && reloaded > kMaxBytesToTime) {
    report.add_warnings(
        "The models were not timed, since that takes another copy of their "
        "weights. Set repeat to time them.");
    return std::nullopt;
  }
  const absl::StatusOr<StockModel> first = reference.ForTiming();
  const absl::StatusOr<StockModel> second = candidate.ForTiming();
  if (!first.ok() || !second.ok()) {
    report.add_warnings(
        absl::StrCat("The models were not timed, since one does not load with "
                     "ONNX Runtime's default settings: ",
                     (first.ok() ? second : first).status().message()));
    return std::nullopt;
  }
  const StockModel& original = *first;
  const StockModel& quantized = *second;
  const uint32_t unasked_warm_up = reloaded > 0 ? 1 : 0;
  const uint32_t warm_up = options.has_warm_up()
                               ? options.warm_up()
                               : (asked ? kDefaultWarmUp : unasked_warm_up);
  for (uint32_t run = 0; run < warm_up; ++run) {
    RETURN_IF_ERROR(original.Run(sample.inputs).status());
    RETURN_IF_ERROR(quantized.Run(sample.inputs).status());
  }
  Tally times;
  double before = 0;
  double after = 0;
  uint32_t runs = 0;
  for (; asked ? runs < options.repeat()
               : runs < kDefaultRuns && before + after < kDefaultBudgetMs;
       ++runs) {
    ASSIGN_OR_RETURN(const double float_ms, Milliseconds(original, sample));
    ASSIGN_OR_RETURN(const double quantized_ms,
                     Milliseconds(quantized, sample));
    times.Add(runs, {float_ms, quantized_ms});
    before += float_ms;
    after += quantized_ms;
  }
  v1::LatencyReport& latency = *report.mutable_latency();
  latency.set_float_ms(before / runs);
  latency.set_quantized_ms(after / runs);
  latency.set_runs(runs);
  latency.set_summary(Summarize(latency, NamedTarget(options)));
  return Figure{"latency_ratio", {}, times.Ratio(1, 0, {0, kMostRatio})};
}

absl::StatusOr<double> Speedup(const StockModel& first,
                               const StockModel& second, const Sample& sample) {
  std::vector<double> ratios;
  for (double spent = 0; ratios.size() < kMinTurns || spent < kRaceMs;) {
    ASSIGN_OR_RETURN(const double first_ms, Milliseconds(first, sample));
    ASSIGN_OR_RETURN(const double second_ms, Milliseconds(second, sample));
    ratios.push_back(first_ms / second_ms);
    spent += first_ms + second_ms;
  }
  std::ranges::sort(ratios);
  return ratios[ratios.size() / 2];
}

}  // namespace quantd
