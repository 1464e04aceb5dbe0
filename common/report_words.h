// Words for reports and progress, which the server and quantctl both print.
// They are inline because this folder's library does not link the messages.
#ifndef QUANTD_COMMON_REPORT_WORDS_H_
#define QUANTD_COMMON_REPORT_WORDS_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// Such as "calibrate".
inline std::string StageName(v1::Stage stage) {
  return absl::AsciiStrToLower(
      absl::StripPrefix(v1::Stage_Name(stage), "STAGE_"));
}

// The verdict's heading, also for an older release's report, which has none.
inline std::string Heading(const v1::Report& report) {
  if (!report.verdict().heading().empty()) return report.verdict().heading();
  if (!report.verdict().passed()) return "FAILED";
  return report.samples().evaluation_source() == v1::EVALUATION_SOURCE_RANDOM
             ? "Unverified"
             : "Passed";
}

inline uint64_t PercentDone(const v1::Progress& now) {
  if (now.total() == 0) return 0;
  return 100 * std::min(now.done(), now.total()) / now.total();
}

// What is known of "fit weights, 45%, 12 s left", after `lead`. Empty if
// nothing is.
inline std::string StepWords(const char* lead, const v1::Progress& now,
                             bool with_percent) {
  std::vector<std::string> parts;
  if (!now.step().empty()) parts.push_back(now.step());
  if (with_percent && now.total() > 0) {
    parts.push_back(absl::StrCat(PercentDone(now), "%"));
  }
  if (const double left = now.seconds_left(); left > 0) {
    parts.push_back(left < 90 ? absl::StrFormat("%.0f s left", std::ceil(left))
                              : absl::StrFormat("%.0f min left", left / 60));
  }
  return parts.empty() ? "" : lead + absl::StrJoin(parts, ", ");
}

}  // namespace quantd

#endif  // QUANTD_COMMON_REPORT_WORDS_H_
