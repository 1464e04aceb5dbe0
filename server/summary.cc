#include "server/summary.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/lines.h"
#include "common/report_words.h"

namespace quantd {
namespace {

using LayerList = google::protobuf::RepeatedPtrField<v1::LayerReport>;

// The JSON report has all of each list.
constexpr size_t kMostOutputs = 8;
constexpr size_t kMostOfOneMetric = 4;
constexpr size_t kMostReasons = 8;
constexpr size_t kMostUnfused = 6;
constexpr size_t kWorstLayers = 3;

std::string ByteSize(uint64_t bytes) {
  if (bytes < 1'000) return absl::StrCat(bytes, " B");
  if (bytes < 1'000'000) return absl::StrFormat("%.1f kB", bytes / 1e3);
  if (bytes < 1'000'000'000) return absl::StrFormat("%.1f MB", bytes / 1e6);
  return absl::StrFormat("%.2f GB", bytes / 1e9);
}

// For a newcomer. client/html/task.js has the same words.
struct Meaning {
  std::string_view metric;
  bool higher_is_better;
  std::string_view words;
};

// clang-format off
constexpr Meaning kMeanings[] = {
    {"top1_agreement", true, "the share of answers that stayed the same"},
    {"top1_drop", false, "the points of accuracy lost"},
    {"kl", false, "KL divergence: how far the probabilities moved; 0 is best"},
    {"box_map", true, "how well the detections match the original's; 1 is best"},
    {"score_error", false, "how far a detection's score moved; 0 is best"},
    {"mask_iou", true, "how well the masks overlap the original's; 1 is best"},
    {"cosine", true, "how well the vectors kept their direction; 1 is best"},
    {"neighbour_recall", true, "the share of nearest neighbours that stayed"},
    {"rank_correlation", true, "how well the order was kept; 1 is best"},
    {"same_token", true, "the share of next tokens that stayed the same"},
    {"perplexity_ratio", false, "perplexity over the original's; 1 is no loss"},
    {"mel_distance", false, "how far the sound's spectrum moved; 0 is best"},
    {"duration_error", false, "by what share the sound's length changed"},
    {"sqnr_db", true, "signal-to-quantization-noise ratio; 6 dB more halves the error"},
    {"size_ratio", false, "size over the original's"},
    {"latency_ratio", false, "time over the original's"},
};
// clang-format on

Lines Task(const v1::Report& report) {
  if (report.task().empty()) return {};
  return {absl::StrCat(report.task(), report.task_reason().empty() ? "" : ": ",
                       report.task_reason())};
}

std::string MetricLine(const v1::MetricReport& metric, bool names_output) {
  const auto number = [&](double value) {
    if (metric.name() == "sqnr_db") return absl::StrFormat("%.1f", value);
    // A cosine says all in its last digits.
    return absl::StrFormat("%.*g", value > 0.99 && value < 1.01 ? 5 : 3, value);
  };
  std::string line = metric.name();
  if (names_output && !metric.output().empty()) {
    absl::StrAppend(&line, " of ", metric.output());
  }
  if (!metric.part().empty()) absl::StrAppend(&line, " [", metric.part(), "]");
  absl::StrAppend(&line, ": ", number(metric.value()));
  if (metric.low() < metric.high()) {
    absl::StrAppend(&line, " (95% interval ", number(metric.low()), " to ",
                    number(metric.high()), ")");
  }
  for (const std::string& requirement : metric.requirements()) {
    absl::StrAppend(&line, ", required ",
                    absl::StripPrefix(requirement, metric.name()));
  }
  return line;
}

// Leaves out what other rows say, unless it is held to a requirement.
Lines MetricLines(const v1::Report& report) {
  std::set<std::string_view> state;
  for (const v1::OutputReport& output : report.outputs()) {
    if (output.is_state()) state.insert(output.name());
  }
  std::vector<std::string_view> names;  // In the report's order.
  std::map<std::string_view, std::vector<const v1::MetricReport*>> by_name;
  for (const v1::MetricReport& metric : report.metrics()) {
    const std::string& name = metric.name();
    const bool is_told = name == "size_ratio" || name == "latency_ratio" ||
                         (name == "sqnr_db" && metric.part().empty());
    if (metric.requirements().empty() &&
        (is_told || state.contains(metric.output()))) {
      continue;
    }
    if (!by_name.contains(name)) names.push_back(name);
    by_name[name].push_back(&metric);
  }
  Lines all;
  for (const std::string_view name : names) {
    const Meaning* meaning =
        std::ranges::find(kMeanings, name, &Meaning::metric);
    const bool is_known = meaning != std::end(kMeanings);
    std::vector<const v1::MetricReport*>& metrics = by_name[name];
    if (is_known && metrics.size() > kMostOfOneMetric) {
      std::ranges::stable_sort(metrics, {}, [&](const auto* metric) {
        return meaning->higher_is_better ? metric->value() : -metric->value();
      });
    }
    Lines lines;
    for (const v1::MetricReport* metric : metrics) {
      lines.push_back(MetricLine(*metric, report.outputs_size() > 1));
    }
    Shorten(lines, kMostOfOneMetric);
    if (is_known) lines.push_back(absl::StrCat("  ", meaning->words));
    all.insert(all.end(), lines.begin(), lines.end());
  }
  return all;
}

// A task has it among its metrics where it means something. Without one, only
// the user can say that an output holds class scores.
bool ShowsAgreement(const v1::Report& report) {
  return report.task().empty() ||
         (report.task() == "tensor" &&
          (report.options().has_max_drop() || report.has_accuracy()));
}

// The outputs in the model's order, or the worst first if not all are shown.
Lines Outputs(const v1::Report& report) {
  std::vector<v1::OutputReport> outputs;
  Lines state;
  for (const v1::OutputReport& output : report.outputs()) {
    if (output.is_state()) {
      state.push_back(output.name());
    } else {
      outputs.push_back(output);
    }
  }
  if (outputs.size() > kMostOutputs) {
    std::ranges::stable_sort(outputs, {}, &v1::OutputReport::sqnr_db);
  }
  Lines lines;
  for (const v1::OutputReport& output : outputs) {
    lines.push_back(absl::StrFormat(
        "%s: SQNR %.1f dB, cosine %.4f, largest error %.3g", output.name(),
        output.sqnr_db(), output.cosine(), output.max_abs_error()));
    if (output.has_top1_agreement() && ShowsAgreement(report)) {
      absl::StrAppendFormat(&lines.back(), ", top-1 agreement %.1f%%",
                            100 * output.top1_agreement());
    }
  }
  Shorten(lines, kMostOutputs);
  if (!state.empty()) {
    Shorten(state, 3);
    lines.push_back(absl::StrCat(absl::StrJoin(state, ", "),
                                 ": state for the next run, not judged"));
  }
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
      if (layer.float8()) return "float8";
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
    case v1::PRECISION_FLOAT16:
      return "float16";
    default:
      return "float";
  }
}

Lines LayerCounts(const LayerList& layers) {
  std::map<std::pair<int, std::string>, int> counts;  // Float comes last.
  for (const v1::LayerReport& layer : layers) {
    const v1::Precision precision = layer.precision() == v1::PRECISION_FLOAT16
                                        ? v1::PRECISION_FLOAT
                                        : layer.precision();
    ++counts[{-precision, PrecisionWords(layer)}];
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
    // A decoder's weights are meant to be so, and have no reason.
    if (layer.precision() == precision && layer.weight_block_size() == 0) {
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

Lines CpuFallbacks(const v1::Report& report) {
  Lines lines;
  for (const v1::CpuFallback& fallback : report.cpu_fallbacks()) {
    lines.push_back(absl::StrCat(fallback.node(), " (", fallback.op_type(),
                                 "): ", fallback.reason()));
  }
  Shorten(lines, kMostReasons);
  return lines;
}

// The first layers by some figure, among those that have it.
template <typename Order = std::less<>>
std::vector<const v1::LayerReport*> First(const v1::Report& report,
                                          bool (v1::LayerReport::*has)() const,
                                          double (v1::LayerReport::*figure)()
                                              const,
                                          Order order = {}) {
  std::vector<const v1::LayerReport*> layers;
  for (const v1::LayerReport& layer : report.layers()) {
    if ((layer.*has)()) layers.push_back(&layer);
  }
  std::ranges::stable_sort(layers, order, figure);
  layers.resize(std::min(layers.size(), kWorstLayers));
  return layers;
}

Lines WorstLayers(const v1::Report& report) {
  using Layer = v1::LayerReport;
  auto layers = First(report, &Layer::has_error_share, &Layer::error_share,
                      std::greater());
  std::erase_if(layers,
                [](const Layer* layer) { return layer->error_share() <= 0; });
  if (layers.empty()) {
    layers = First(report, &Layer::has_own_sqnr_db, &Layer::own_sqnr_db);
  }
  Lines lines;
  for (const Layer* layer : layers) {
    Lines figures;
    if (layer->error_share() > 0) {
      figures.push_back(absl::StrFormat("%.1f%% of the error at the outputs",
                                        100 * layer->error_share()));
    }
    if (layer->has_own_sqnr_db()) {
      figures.push_back(
          absl::StrFormat("%.1f dB on its own", layer->own_sqnr_db()));
    }
    lines.push_back(
        absl::StrCat(LayerName(*layer), ": ", absl::StrJoin(figures, ", ")));
    if (layer->precision() == v1::PRECISION_FLOAT ||
        layer->precision() == v1::PRECISION_WEIGHTS_ONLY) {
      absl::StrAppend(&lines.back(), " (", PrecisionWords(*layer),
                      " in the result)");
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
  for (const auto* layer : First(report, &v1::LayerReport::has_sqnr_db_if_alone,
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
  const bool is_asked =
      options.has_atol() || options.has_rtol() || options.has_err_rate();
  // An older release's report, which has no task, keeps all its rows.
  if (!is_asked && !report.task().empty()) return {};
  const bool is_required = is_asked && options.err_rate() >= 0;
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
  } else if (samples.evaluation_source() == v1::EVALUATION_SOURCE_GENERATED) {
    line += " (held out from text that the float model wrote)";
  }
  Lines lines = {line};
  if (samples.evaluation_tokens() > 0) {
    lines.push_back(
        absl::StrCat(samples.calibration() > 0
                         ? absl::StrCat(samples.calibration_tokens(), " and ")
                         : "",
                     samples.evaluation_tokens(), " tokens"));
  }
  if (!report.runtime().empty()) {
    lines.push_back(absl::StrCat("The model ran in ", report.runtime(), "."));
  }
  if (!report.exact_evaluation().empty()) {
    lines.push_back(report.exact_evaluation());
  }
  return lines;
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
  AddRow("Float16", Reasons(layers, v1::PRECISION_FLOAT16), rows);
  AddRow("Float", Reasons(layers, v1::PRECISION_FLOAT), rows);
}

}  // namespace

void AddSummary(v1::Report& report) {
  report.mutable_verdict()->set_heading(Heading(report));
  Rows& rows = *report.mutable_summary();
  AddRow("Task", Task(report), rows);
  AddRow("Metrics", MetricLines(report), rows);
  AddRow("Outputs", Outputs(report), rows);
  AddRow("Top-1", Accuracy(report), rows);
  AddRow("Tolerance", Tolerance(report), rows);
  AddRow("Size", Size(report.sizes()), rows);
  AddRow("Latency", Latency(report), rows);
  AddPrecisions(report.layers(), rows);
  AddRow("On the CPU", CpuFallbacks(report), rows);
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
