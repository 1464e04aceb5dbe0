#include "server/summary.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/lines.h"

namespace quantd {
namespace {

using LayerList = google::protobuf::RepeatedPtrField<v1::LayerReport>;

// The JSON report has all of each list.
constexpr size_t kMostOutputs = 8;
constexpr size_t kMostReasons = 8;
constexpr size_t kMostUnfused = 6;
constexpr size_t kWorstLayers = 3;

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

// Such as "int8", or "int8 with 4-bit weights".
std::string PrecisionWords(const v1::LayerReport& layer) {
  const uint32_t inputs = layer.input_bits();
  const uint32_t weights = layer.weight_bits();
  switch (layer.precision()) {
    case v1::PRECISION_INTEGER:
      if (inputs == 0 && weights == 0) return "integer";
      if (inputs == 0 || weights == 0 || inputs == weights) {
        return absl::StrCat("int", std::max(inputs, weights));
      }
      return absl::StrCat("int", inputs, " with ", weights, "-bit weights");
    case v1::PRECISION_WEIGHTS_ONLY:
      if (weights == 0) return "with integer weights only";
      return absl::StrCat("with ", weights, "-bit weights only");
    case v1::PRECISION_PREQUANTIZED:
      return "already quantized";
    default:
      return "float";
  }
}

Lines LayerCounts(const LayerList& layers) {
  std::map<std::pair<int, std::string>, int> counts;  // Float comes last.
  for (const v1::LayerReport& layer : layers) {
    ++counts[{-layer.precision(), PrecisionWords(layer)}];
  }
  Lines parts;
  for (const auto& [kind, count] : counts) {
    parts.push_back(absl::StrCat(count, " ", kind.second));
  }
  return Wrap(parts);
}

std::string LayerName(const v1::LayerReport& layer) {
  return absl::StrCat(layer.name(), " (", layer.op_type(), ")");
}

// Why layers have this precision: a line for each reason, the commonest first.
Lines Reasons(const LayerList& all, v1::Precision precision) {
  using Layers = std::vector<const v1::LayerReport*>;
  std::map<std::string_view, Layers> by_reason;
  for (const v1::LayerReport& layer : all) {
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
    lines.push_back(absl::StrCat(layers.size() == 1
                                     ? LayerName(*layers[0])
                                     : absl::StrJoin(operators, ", "),
                                 reason.empty() ? "" : ": ", reason));
  }
  Shorten(lines, kMostReasons);
  return lines;
}

Lines Unfused(const v1::Report& report) {
  Lines names;
  for (const v1::LayerReport& layer : report.layers()) {
    if (layer.has_runtime_fused() && !layer.runtime_fused()) {
      names.push_back(LayerName(layer));
    }
  }
  if (names.empty()) return {};
  const size_t count = names.size();
  Shorten(names, kMostUnfused);
  Lines lines = Wrap(names);
  lines.insert(lines.begin(), absl::StrCat("ONNX Runtime computes ", count,
                                           " of the integer layers in float:"));
  return lines;
}

// The layers with the lowest of some figure, among those that have it.
std::vector<const v1::LayerReport*> Lowest(const v1::Report& report,
                                           bool (v1::LayerReport::*has)() const,
                                           double (v1::LayerReport::*figure)()
                                               const) {
  std::vector<const v1::LayerReport*> layers;
  for (const v1::LayerReport& layer : report.layers()) {
    if ((layer.*has)()) layers.push_back(&layer);
  }
  std::ranges::stable_sort(layers, {}, figure);
  layers.resize(std::min(layers.size(), kWorstLayers));
  return layers;
}

Lines WorstLayers(const v1::Report& report) {
  Lines lines;
  for (const auto* layer : Lowest(report, &v1::LayerReport::has_own_sqnr_db,
                                  &v1::LayerReport::own_sqnr_db)) {
    lines.push_back(absl::StrFormat("%s: %.1f dB on its own", LayerName(*layer),
                                    layer->own_sqnr_db()));
    if (layer->precision() == v1::PRECISION_FLOAT ||
        layer->precision() == v1::PRECISION_WEIGHTS_ONLY) {
      absl::StrAppend(&lines.back(), " (now ", PrecisionWords(*layer), ")");
    }
    if (layer->clipped_share() >= 0.001) {
      absl::StrAppendFormat(&lines.back(), ", %.1f%% clipped",
                            100 * layer->clipped_share());
    }
  }
  return lines;
}

Lines SensitiveLayers(const v1::Report& report) {
  Lines lines;
  for (const auto* layer :
       Lowest(report, &v1::LayerReport::has_sqnr_db_if_alone,
              &v1::LayerReport::sqnr_db_if_alone)) {
    lines.push_back(
        absl::StrFormat("%s: the output has %.1f dB if only it is quantized",
                        LayerName(*layer), layer->sqnr_db_if_alone()));
    if (layer->has_sqnr_db_if_float()) {
      absl::StrAppendFormat(&lines.back(), ", %.1f dB if only it is not",
                            layer->sqnr_db_if_float());
    }
  }
  return lines;
}

Lines Tolerance(const v1::Report& report) {
  const v1::ToleranceReport& tolerance = report.tolerance();
  if (tolerance.tensors() == 0) return {};
  const v1::Options& options = report.options();
  const bool is_required =
      (options.has_atol() || options.has_rtol() || options.has_err_rate()) &&
      options.err_rate() >= 0;
  return {absl::StrFormat(
      "%d of %d output tensors within atol %g and rtol %g%s",
      tolerance.passed_tensors(), tolerance.tensors(), tolerance.atol(),
      tolerance.rtol(), is_required ? "" : " (not required)")};
}

Lines Latency(const v1::Report& report) {
  const v1::LatencyReport& latency = report.latency();
  if (latency.float_ms() <= 0 || latency.quantized_ms() <= 0) return {};
  const double gain = latency.float_ms() / latency.quantized_ms();
  const v1::Environment& host = report.environment();
  return {absl::StrFormat(
      "%.4g ms -> %.4g ms (%.2fx %s) on one thread of %s", latency.float_ms(),
      latency.quantized_ms(), std::max(gain, 1 / gain),
      gain < 1 ? "SLOWER" : "faster",
      host.cpu_name().empty() ? "the server's CPU" : host.cpu_name())};
}

Lines Samples(const v1::Report& report) {
  const v1::SampleCounts& samples = report.samples();
  std::string line;
  if (samples.calibration() > 0) {
    absl::StrAppend(&line, samples.calibration(), " to calibrate, ");
  }
  absl::StrAppend(&line, samples.evaluation(), " to evaluate");
  if (samples.evaluation_source() == v1::EVALUATION_SOURCE_HELD_OUT) {
    line += " (held out)";
  } else if (samples.evaluation_source() == v1::EVALUATION_SOURCE_CALIBRATION) {
    line += " (the same ones: too few to hold any out)";
  } else if (samples.evaluation_source() == v1::EVALUATION_SOURCE_RANDOM) {
    line += " (random: they show that the model runs, not how well)";
  }
  if (report.exact_evaluation().empty()) return {line};
  return {line, report.exact_evaluation()};
}

std::string StageName(v1::Stage stage) {
  return absl::AsciiStrToLower(
      absl::StripPrefix(v1::Stage_Name(stage), "STAGE_"));
}

Lines Times(const v1::Report& report) {
  if (report.stages().empty()) return {};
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

using Rows = google::protobuf::RepeatedPtrField<v1::SummaryRow>;

void AddRow(std::string_view heading, const Lines& lines, Rows& rows) {
  if (lines.empty()) return;
  v1::SummaryRow& row = *rows.Add();
  row.set_heading(heading);
  row.mutable_lines()->Assign(lines.begin(), lines.end());
}

void AddPrecisions(const LayerList& layers, Rows& rows) {
  AddRow("Layers", LayerCounts(layers), rows);
  AddRow("Weights only", Reasons(layers, v1::PRECISION_WEIGHTS_ONLY), rows);
  AddRow("Float", Reasons(layers, v1::PRECISION_FLOAT), rows);
}

}  // namespace

void AddSummary(v1::Report& report) {
  Rows& rows = *report.mutable_summary();
  AddRow("Outputs", Outputs(report), rows);
  AddRow("Top-1", Accuracy(report), rows);
  AddRow("Tolerance", Tolerance(report), rows);
  AddRow("Size", Size(report.sizes()), rows);
  AddRow("Latency", Latency(report), rows);
  AddPrecisions(report.layers(), rows);
  AddRow("Not fused", Unfused(report), rows);
  AddRow("Worst layers", WorstLayers(report), rows);
  AddRow("Sensitivity", SensitiveLayers(report), rows);
  AddRow("Samples", Samples(report), rows);
  AddRow("Time", Times(report), rows);
}

void AddSummary(v1::InspectModelResponse& response) {
  AddPrecisions(response.layers(), *response.mutable_summary());
}

}  // namespace quantd
