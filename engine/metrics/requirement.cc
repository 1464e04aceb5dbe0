#include "engine/metrics/requirement.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "engine/base/invalid.h"

namespace quantd {
namespace {

const std::vector<MetricName>& MetricNames() {
  using enum v1::Task;
  static const auto& names = *new std::vector<MetricName>{
      {"sqnr_db", {}, true, 200, 1},
      {"size_ratio", {}, false, 1, 0},
      {"latency_ratio", {}, false, 1, 0},
      {"top1_agreement", {TASK_CLASSIFICATION}, true, 1, 0.5},
      {"top1_drop", {TASK_CLASSIFICATION}, false, 0, 0.5},
      {"kl", {TASK_CLASSIFICATION, TASK_LANGUAGE}, false, 0, 1},
      {"box_map", {TASK_DETECTION}, true, 1, 0.5, 8},
      {"score_error", {TASK_DETECTION}, false, 0, 0.5, 1, true},
      {"mask_iou", {TASK_SEGMENTATION}, true, 1, 0.5, 256},
      {"cosine", {TASK_EMBEDDING}, true, 1, 1},
      {"neighbour_recall", {TASK_EMBEDDING}, true, 1, 0.5, 8},
      {"rank_correlation", {TASK_RANKING}, true, 1, 1, 8},
      {"same_token", {TASK_LANGUAGE}, true, 1, 0.5},
      {"perplexity_ratio", {TASK_LANGUAGE}, false, 1, 1},
      {"mel_distance", {TASK_AUDIO}, false, 0, 0.5},
      {"duration_error", {TASK_AUDIO}, false, 0, 0.5, 1, true},
  };
  return names;
}

}  // namespace

const MetricName* FindMetricName(std::string_view name) {
  const auto found = std::ranges::find(MetricNames(), name, &MetricName::name);
  return found == MetricNames().end() ? nullptr : &*found;
}

absl::StatusOr<Requirement> Requirement::Parse(std::string_view text) {
  const size_t sign = std::min(text.find("<="), text.find(">="));
  double bound = 0;
  if (sign == std::string_view::npos ||
      !absl::SimpleAtod(text.substr(sign + 2), &bound) ||
      !std::isfinite(bound)) {
    return Invalid("option require is '", text,
                   "'; expected a metric, <= or >=, and a number, as in "
                   "kl<=0.05");
  }
  const std::string_view name =
      absl::StripAsciiWhitespace(text.substr(0, sign));
  const MetricName* metric = FindMetricName(name);
  if (!metric) {
    return Invalid(
        "option require names '", name, "'; the metrics are ",
        absl::StrJoin(MetricNames(), ", ",
                      [](std::string* list, const MetricName& known) {
                        list->append(known.name);
                      }));
  }
  const bool is_least = text[sign] == '>';
  if (is_least && metric->higher_is_better && metric->ideal == 1 && bound > 1) {
    return Invalid(
        "option require is '", text, "', but ", name,
        " is at most 1; write a percentage as a fraction, such as 0.99");
  }
  return Requirement{std::string(name), is_least, bound};
}

std::string Requirement::Text() const {
  return absl::StrCat(metric, is_least ? ">=" : "<=", bound);
}

bool Requirement::IsMetBy(double value) const {
  constexpr double kRounding = 1e-9;
  return is_least ? value >= bound - kRounding : value <= bound + kRounding;
}

absl::StatusOr<uint64_t> ParseMaxSize(std::string_view text,
                                      uint64_t float_bytes) {
  const std::map<std::string, double> units = {
      {"", 1},          {"%", static_cast<double>(float_bytes) / 100},
      {"b", 1},         {"kb", 1e3},
      {"mb", 1e6},      {"gb", 1e9},
      {"kib", 1 << 10}, {"mib", 1 << 20},
      {"gib", 1 << 30}};
  const size_t end = text.find_last_of("0123456789.") + 1;
  const auto unit = units.find(
      absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(end))));
  double number = 0;
  if (unit == units.end() || !absl::SimpleAtod(text.substr(0, end), &number) ||
      !(number > 0 && number < 1e18) || (unit->first.empty() && number < 1)) {
    return Invalid("option max_size is '", text,
                   "'; expected bytes, or a size such as 83MB or 20%");
  }
  return static_cast<uint64_t>(std::min(number * unit->second, 1e18));
}

std::string TaskWord(v1::Task task) {
  return absl::AsciiStrToLower(absl::StripPrefix(v1::Task_Name(task), "TASK_"));
}

}  // namespace quantd
