#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "engine/config/scheme.h"
#include "engine/metrics/requirement.h"
#include "engine/report/report.h"
#include "engine/targets/target.h"

namespace quantd {
namespace {

// Under this, a model's answers change often enough to notice.
constexpr double kComfortableSqnrDb = 20;
constexpr double kHeavyClipping = 0.01;
constexpr uint64_t kEnoughSamples = 32;

// As v1::Setting.
struct Setting {
  std::string option;
  std::string value;
};

// Adds one sentence, whose pieces are texts with a setting between each two.
void Suggest(v1::Verdict& verdict,
             std::initializer_list<std::variant<std::string, Setting>> pieces) {
  v1::Suggestion& suggestion = *verdict.add_suggestions();
  std::string& sentence = *verdict.add_advice();
  for (const auto& piece : pieces) {
    if (const auto* text = std::get_if<std::string>(&piece)) {
      suggestion.add_texts(*text);
      sentence += *text;
      continue;
    }
    const auto& [option, value] = std::get<Setting>(piece);
    v1::Setting& setting = *suggestion.add_settings();
    setting.set_option(option);
    setting.set_value(value);
    absl::StrAppend(
        &sentence, "--",
        absl::StrReplaceAll(option, {{"_", "-"}, {"overrides", "override"}}));
    if (!value.empty() && value != "true") {
      absl::StrAppend(&sentence, " ", value);
    }
  }
}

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

void AdviseOnLayers(const v1::Report& report, v1::Verdict& verdict) {
  using Row = v1::LayerReport;
  if (const Row* best =
          Least(report, &Row::has_sqnr_db_if_float,
                [](const Row& row) { return -row.sqnr_db_if_float(); })) {
    Suggest(verdict, {absl::StrCat("Leave '", best->name(), "' in float with "),
                      Setting{"exclude"},
                      absl::StrFormat(": that alone gives about %.1f dB.",
                                      best->sqnr_db_if_float())});
  } else if (const Row* worst =
                 Least(report, &Row::has_error_share,
                       [](const Row& row) { return -row.error_share(); })) {
    Suggest(
        verdict,
        {absl::StrCat("Leave '", worst->name(), "' in float with "),
         Setting{"exclude"}, ", or give it more bits with ",
         Setting{"overrides"},
         absl::StrFormat(": it makes about %.0f%% of the error at the outputs.",
                         100 * worst->error_share())});
  } else if (!report.layers().empty()) {
    Suggest(verdict, {"Add ", Setting{"sensitivity", "true"},
                      " to see what each layer does to the outputs."});
  }
  const auto clipped = std::ranges::max_element(
      report.ranges(), {}, &v1::RangeReport::clipped_share);
  if (clipped != report.ranges().end() &&
      clipped->clipped_share() > kHeavyClipping) {
    Suggest(verdict,
            {absl::StrFormat(
                 "Widen the range of '%s', which clips %.1f%% of its values: "
                 "calibrate on data like the real inputs, or try ",
                 clipped->tensor(), 100 * clipped->clipped_share()),
             Setting{"calibrate_mode", "minmax"}, "."});
  }
}

bool HasIntegerLayer(const v1::Report& report) {
  return std::ranges::count(report.layers(), v1::PRECISION_INTEGER,
                            &v1::LayerReport::precision) > 0;
}

void AdviseOnAccuracy(const v1::Report& report, v1::Verdict& verdict) {
  const v1::Options& options = report.options();
  if (options.calibrate_mode() == v1::CALIBRATE_MODE_GLOBAL_SCALE) {
    Suggest(verdict,
            {"Take the ranges from data, with ", Setting{"calib"}, " and ",
             Setting{"calibrate_mode", "mse"}, " or kl_divergence."});
  }
  AdviseOnLayers(report, verdict);
  if (const uint64_t samples = report.samples().calibration();
      samples > 0 && samples < kEnoughSamples) {
    Suggest(verdict, {absl::StrCat("Calibrate on more than ", samples,
                                   " samples; a hundred is usual.")});
  }
  if (!options.per_channel()) {
    Suggest(verdict, {"Use per-channel weight scales, with ",
                      Setting{"per_channel", "true"}, "."});
  }
}

bool IsTooLarge(const v1::Report& report) {
  const absl::StatusOr<uint64_t> most =
      ParseMaxSize(report.options().max_size(), report.sizes().float_bytes());
  return most.ok() && report.sizes().quantized_bytes() > *most;
}

void AdviseOnSize(const v1::Sizes& sizes, v1::Verdict& verdict) {
  const double percent =
      std::ceil(100.0 * sizes.quantized_bytes() / sizes.float_bytes());
  Suggest(verdict, {"With these options, quantd found no smaller model. To "
                    "accept this one, give ",
                    Setting{"max_size", absl::StrCat(percent, "%")}, "."});
}

void AdviseOnSpeed(const v1::Report& report, v1::Verdict& verdict) {
  const auto unfused =
      std::ranges::count_if(report.layers(), [](const v1::LayerReport& row) {
        return row.has_runtime_fused() && !row.runtime_fused();
      });
  if (unfused > 0) {
    Suggest(verdict,
            {absl::StrCat("ONNX Runtime has no integer kernel for ", unfused,
                          " quantized layer(s), so they round but compute in "
                          "float. If that is not what you want, "),
             Setting{"exclude"}, " them or give them 8 bits."});
  }
  if (report.latency().quantized_ms() <= report.latency().float_ms()) return;
  if (report.options().format() != v1::FORMAT_QDQ) {
    Suggest(verdict, {"This format is not made for speed in ONNX Runtime; ",
                      Setting{"format", "qdq"}, " is."});
  } else if (HasIntegerLayer(report)) {
    Suggest(verdict, {absl::StrCat("The quantized model is slower than the "
                                   "float one on this CPU. For ",
                                   kTimedTargets, ", "),
                      Setting{"tune_latency", "true"},
                      " keeps only the integer layers that are faster; ",
                      Setting{"precision", "weights_only"},
                      " keeps the float model's speed on any CPU."});
  }
}

}  // namespace

std::vector<Remedy> RemediesFor(const v1::Report& report) {
  const v1::Options& options = report.options();
  std::vector<Remedy> remedies;
  if (options.preset() == v1::PRESET_FAST) {
    remedies.emplace_back("preset", "default")
        .options.set_preset(v1::PRESET_DEFAULT);
  }
  const absl::StatusOr<Scheme> scheme = MakeScheme(options);
  if (scheme.ok() && !scheme->fallback) {
    remedies.emplace_back("fallback", "true").options.set_fallback(true);
  }
  if (TargetFor(options).Has(Rung::kWeightsOnly) && HasIntegerLayer(report)) {
    remedies.emplace_back("precision", "weights_only")
        .options.set_precision(v1::PRECISION_WEIGHTS_ONLY);
  }
  return remedies;
}

void Advise(const std::optional<Remedy>& remedy, v1::Report& report) {
  v1::Verdict& verdict = *report.mutable_verdict();
  if (remedy) {
    Suggest(verdict, {"Use ", Setting{remedy->option, remedy->value},
                      ", which was tried and passes. " + remedy->outcome});
  }
  if (report.samples().evaluation_source() == v1::EVALUATION_SOURCE_RANDOM) {
    Suggest(verdict, {"Measure on real inputs, with ", Setting{"eval"}, " or ",
                      Setting{"calib"}, "."});
  } else if (verdict.has_samples_to_settle()) {
    Suggest(verdict, {"The verdict could change on other samples. To be sure, "
                      "check on more of them with ",
                      Setting{"eval"}, "."});
  }
  // Under any other task, the SQNR says little.
  const bool is_noisy =
      report.task() == TaskWord(v1::TASK_TENSOR) &&
      std::ranges::any_of(report.outputs(), [](const v1::OutputReport& output) {
        return !output.is_state() && output.sqnr_db() < kComfortableSqnrDb;
      });
  if (IsTooLarge(report)) {
    // What helps accuracy would make it larger still.
    AdviseOnSize(report.sizes(), verdict);
  } else if (!verdict.passed() || report.options().sensitivity() || is_noisy) {
    AdviseOnAccuracy(report, verdict);
  }
  AdviseOnSpeed(report, verdict);
}

}  // namespace quantd
