#include "client/cli/summary.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/cpp/data/text.h"
#include "google/protobuf/json/json.h"

namespace quantd {
namespace {

using Lines = std::vector<std::string>;

// The JSON report has all of each list.
constexpr size_t kMostOutputs = 8;
constexpr size_t kMostReasons = 8;
constexpr size_t kWorstLayers = 3;

void Shorten(Lines& lines, size_t most) {
  if (lines.size() <= most) return;
  const size_t rest = lines.size() - most + 1;
  lines.resize(most);
  lines.back() = absl::StrCat("and ", rest, " more");
}

std::string ByteSize(uint64_t bytes) {
  if (bytes < 1'000) return absl::StrCat(bytes, " B");
  if (bytes < 1'000'000) return absl::StrFormat("%.1f kB", bytes / 1e3);
  if (bytes < 1'000'000'000) return absl::StrFormat("%.1f MB", bytes / 1e6);
  return absl::StrFormat("%.2f GB", bytes / 1e9);
}

// The outputs in the model's order, or the worst first if not all are shown.
Lines Outputs(const v1::Report& report) {
  std::vector<v1::OutputReport> outputs(report.outputs().begin(),
                                        report.outputs().end());
  if (outputs.size() > kMostOutputs) {
    std::ranges::stable_sort(outputs, {}, &v1::OutputReport::sqnr_db);
  }
  Lines lines;
  for (const v1::OutputReport& output : outputs) {
    lines.push_back(absl::StrFormat(
        "%s: SQNR %.1f dB, cosine %.4f, largest error %.3g", output.name(),
        output.sqnr_db(), output.cosine(), output.max_abs_error()));
    if (output.has_top1_agreement()) {
      absl::StrAppendFormat(&lines.back(), ", top-1 agreement %.1f%%",
                            100 * output.top1_agreement());
    }
  }
  Shorten(lines, kMostOutputs);
  return lines;
}

Lines Accuracy(const v1::Report& report) {
  if (!report.has_accuracy()) return {};
  const v1::AccuracyReport& accuracy = report.accuracy();
  return {absl::StrFormat(
      "%.1f%% -> %.1f%% (%+.1f points) on %d labelled samples",
      100 * accuracy.float_top1(), 100 * accuracy.quantized_top1(),
      100 * (accuracy.quantized_top1() - accuracy.float_top1()),
      accuracy.labelled_samples())};
}

Lines Size(const v1::Sizes& sizes) {
  if (sizes.float_bytes() == 0) return {};
  return {
      absl::StrFormat("%s -> %s (%.0f%%)", ByteSize(sizes.float_bytes()),
                      ByteSize(sizes.quantized_bytes()),
                      100.0 * sizes.quantized_bytes() / sizes.float_bytes())};
}

Lines LayerCounts(const v1::Report& report) {
  const auto count = [&](v1::Precision precision) {
    return std::ranges::count(report.layers(), precision,
                              &v1::LayerReport::precision);
  };
  return {absl::StrFormat("%d int8, %d with int8 weights only, %d float",
                          count(v1::PRECISION_INTEGER),
                          count(v1::PRECISION_WEIGHTS_ONLY),
                          count(v1::PRECISION_FLOAT))};
}

// Why layers have this precision: a line for each reason, the commonest first.
Lines Reasons(const v1::Report& report, v1::Precision precision) {
  using Layers = std::vector<const v1::LayerReport*>;
  std::map<std::string_view, Layers> by_reason;
  for (const v1::LayerReport& layer : report.layers()) {
    if (layer.precision() == precision) {
      by_reason[layer.reason()].push_back(&layer);
    }
  }
  std::vector<std::pair<std::string_view, Layers>> groups(by_reason.begin(),
                                                          by_reason.end());
  std::ranges::stable_sort(groups, std::greater(), [](const auto& group) {
    return group.second.size();
  });
  Lines lines;
  for (const auto& [reason, layers] : groups) {
    std::map<std::string_view, int> by_operator;
    for (const v1::LayerReport* layer : layers) ++by_operator[layer->op_type()];
    Lines operators;
    for (const auto& [name, count] : by_operator) {
      operators.push_back(absl::StrCat(count, " ", name));
    }
    Shorten(operators, 5);
    lines.push_back(absl::StrCat(
        layers.size() == 1
            ? absl::StrCat(layers[0]->name(), " (", layers[0]->op_type(), ")")
            : absl::StrJoin(operators, ", "),
        ": ", reason));
  }
  Shorten(lines, kMostReasons);
  return lines;
}

Lines WorstLayers(const v1::Report& report) {
  std::vector<const v1::LayerReport*> layers;
  for (const v1::LayerReport& layer : report.layers()) {
    if (layer.has_own_sqnr_db()) layers.push_back(&layer);
  }
  std::ranges::stable_sort(layers, {}, &v1::LayerReport::own_sqnr_db);
  layers.resize(std::min(layers.size(), kWorstLayers));
  Lines lines;
  for (const v1::LayerReport* layer : layers) {
    lines.push_back(absl::StrFormat("%s (%s): %.1f dB on its own",
                                    layer->name(), layer->op_type(),
                                    layer->own_sqnr_db()));
  }
  return lines;
}

Lines Samples(const v1::SampleCounts& samples) {
  std::string_view source;
  if (samples.evaluation_source() == v1::EVALUATION_SOURCE_HELD_OUT) {
    source = " (held out)";
  } else if (samples.evaluation_source() == v1::EVALUATION_SOURCE_CALIBRATION) {
    source = " (the same ones: too few to hold any out)";
  }
  return {absl::StrCat(samples.calibration(), " to calibrate, ",
                       samples.evaluation(), " to evaluate", source)};
}

Lines Times(const v1::Report& report) {
  double total = 0;
  Lines stages;
  for (const v1::StageTime& stage : report.stages()) {
    total += stage.seconds();
    if (stage.seconds() < 0.05) continue;
    stages.push_back(
        absl::StrFormat("%s %.1f", StageName(stage.stage()), stage.seconds()));
  }
  return {absl::StrFormat("%.1f s%s%s", total, stages.empty() ? "" : ": ",
                          absl::StrJoin(stages, ", "))};
}

}  // namespace

std::string StageName(v1::Stage stage) {
  return absl::AsciiStrToLower(
      absl::StripPrefix(v1::Stage_Name(stage), "STAGE_"));
}

std::string Summary(const v1::Report& report) {
  const std::pair<std::string_view, Lines> sections[] = {
      {report.verdict().passed() ? "Passed" : "FAILED",
       {report.verdict().summary()}},
      {"Outputs", Outputs(report)},
      {"Top-1", Accuracy(report)},
      {"Size", Size(report.sizes())},
      {"Layers", LayerCounts(report)},
      {"Weights only", Reasons(report, v1::PRECISION_WEIGHTS_ONLY)},
      {"Float", Reasons(report, v1::PRECISION_FLOAT)},
      {"Worst layers", WorstLayers(report)},
      {"Samples", Samples(report.samples())},
      {"Time", Times(report)},
      {"Warnings", Lines(report.warnings().begin(), report.warnings().end())}};
  std::string text;
  for (auto [heading, lines] : sections) {
    for (const std::string& line : lines) {
      absl::StrAppendFormat(&text, "%-14s%s\n", std::exchange(heading, ""),
                            Printable(line));
    }
  }
  return text;
}

absl::StatusOr<std::string> ReportJson(const v1::Report& report) {
  google::protobuf::json::PrintOptions options;
  options.add_whitespace = true;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  RETURN_IF_ERROR(
      google::protobuf::json::MessageToJsonString(report, &json, options));
  return json;
}

}  // namespace quantd
