#include "engine/evaluate/advice.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace quantd {
namespace {

// Under this, a model's answers change often enough to notice.
constexpr double kComfortableSqnrDb = 20;
constexpr double kHeavyClipping = 0.01;
constexpr uint64_t kEnoughSamples = 32;

using Advice = std::vector<std::string>;

// The layer that has a figure and the least `key`, or null.
template <typename Key>
const v1::LayerReport* Least(const v1::Report& report,
                             bool (v1::LayerReport::*has)() const, Key key) {
  const v1::LayerReport* least = nullptr;
  for (const v1::LayerReport& layer : report.layers()) {
    if ((layer.*has)() && (!least || key(layer) < key(*least))) least = &layer;
  }
  return least;
}

void AdviseOnLayers(const v1::Report& report, Advice& advice) {
  using Row = v1::LayerReport;
  if (const Row* best =
          Least(report, &Row::has_sqnr_db_if_float,
                [](const Row& row) { return -row.sqnr_db_if_float(); })) {
    advice.push_back(absl::StrFormat(
        "Leave '%s' in float with --exclude: that alone gives about %.1f dB.",
        best->name(), best->sqnr_db_if_float()));
  } else if (const Row* worst =
                 Least(report, &Row::has_own_sqnr_db,
                       [](const Row& row) { return row.own_sqnr_db(); })) {
    advice.push_back(absl::StrFormat(
        "Leave '%s' in float with --exclude, or give it more bits with "
        "--override: its own error is the largest, at %.1f dB.",
        worst->name(), worst->own_sqnr_db()));
    advice.emplace_back(
        "Add --sensitivity to see what each layer does to the outputs.");
  }
  const auto clipped = std::ranges::max_element(
      report.ranges(), {}, &v1::RangeReport::clipped_share);
  if (clipped != report.ranges().end() &&
      clipped->clipped_share() > kHeavyClipping) {
    advice.push_back(absl::StrFormat(
        "Widen the range of '%s', which clips %.1f%% of its values: calibrate "
        "on data like the real inputs, or try --calibrate-mode minmax.",
        clipped->tensor(), 100 * clipped->clipped_share()));
  }
}

bool HasIntegerLayer(const v1::Report& report) {
  return std::ranges::count(report.layers(), v1::PRECISION_INTEGER,
                            &v1::LayerReport::precision) > 0;
}

void AdviseOnAccuracy(const v1::Report& report, Advice& advice) {
  const v1::Options& options = report.options();
  if (options.calibrate_mode() == v1::CALIBRATE_MODE_GLOBAL_SCALE) {
    advice.emplace_back(
        "Take the ranges from data, with --calib and --calibrate-mode mse or "
        "kl_divergence.");
  }
  AdviseOnLayers(report, advice);
  if (const uint64_t samples = report.samples().calibration();
      samples > 0 && samples < kEnoughSamples) {
    advice.push_back(absl::StrCat("Calibrate on more than ", samples,
                                  " samples; a hundred is usual."));
  }
  if (!options.per_channel()) {
    advice.emplace_back(
        "Give each channel's weights a scale, with --per-channel.");
  }
  if (!report.verdict().passed() && options.format() == v1::FORMAT_QDQ &&
      HasIntegerLayer(report)) {
    advice.emplace_back(
        "If only size matters, --precision weights_only rounds no activation.");
  }
}

void AdviseOnSpeed(const v1::Report& report, Advice& advice) {
  const auto unfused =
      std::ranges::count_if(report.layers(), [](const v1::LayerReport& row) {
        return row.has_runtime_fused() && !row.runtime_fused();
      });
  if (unfused > 0) {
    advice.push_back(absl::StrCat(
        "ONNX Runtime has no integer kernel for ", unfused,
        " quantized layer(s), so they round but compute in float. If that is "
        "not what you want, --exclude them or give them 8 bits."));
  }
  if (report.latency().quantized_ms() <= report.latency().float_ms()) return;
  if (report.options().format() != v1::FORMAT_QDQ) {
    advice.emplace_back(
        "This format is not made for speed in ONNX Runtime; --format qdq is.");
  } else if (HasIntegerLayer(report)) {
    advice.emplace_back(
        "The quantized model is slower than the float one on this CPU. For an "
        "x86 target, --tune-latency keeps only the integer layers that pay; "
        "--precision weights_only keeps float's speed on any.");
  }
}

}  // namespace

void Advise(v1::Report& report) {
  Advice advice;
  if (report.samples().evaluation_source() == v1::EVALUATION_SOURCE_RANDOM) {
    advice.emplace_back("Measure on real inputs, with --eval or --calib.");
  }
  if (!report.verdict().passed() || report.options().sensitivity() ||
      std::ranges::any_of(report.outputs(), [](const v1::OutputReport& output) {
        return output.sqnr_db() < kComfortableSqnrDb;
      })) {
    AdviseOnAccuracy(report, advice);
  }
  AdviseOnSpeed(report, advice);
  report.mutable_verdict()->mutable_advice()->Assign(advice.begin(),
                                                     advice.end());
}

}  // namespace quantd
