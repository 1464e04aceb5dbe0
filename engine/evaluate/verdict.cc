#include "engine/evaluate/verdict.h"

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace quantd {

v1::Verdict Judge(const v1::Report& report, std::optional<Drop> drop,
                  std::optional<double> known_sqnr_db) {
  const v1::Options& options = report.options();
  const v1::OutputReport& worst = *std::ranges::min_element(
      report.outputs(), {}, &v1::OutputReport::sqnr_db);
  bool passed = !options.has_min_sqnr() ||
                known_sqnr_db.value_or(worst.sqnr_db()) >= options.min_sqnr();
  std::string summary =
      absl::StrFormat("The worst output, '%s', has an SQNR of %.1f dB",
                      worst.name(), worst.sqnr_db());
  if (known_sqnr_db) {
    absl::StrAppendFormat(
        &summary, " on random inputs; on real ones the same bytes had %.1f dB",
        *known_sqnr_db);
  }
  if (options.has_min_sqnr()) {
    absl::StrAppendFormat(&summary, ", which %s the required %g dB",
                          passed ? "meets" : "misses", options.min_sqnr());
  } else {
    absl::StrAppend(&summary, "; none was required");
  }

  if ((options.has_atol() || options.has_rtol() || options.has_err_rate()) &&
      options.err_rate() >= 0) {
    const v1::ToleranceReport& check = report.tolerance();
    const uint64_t failed = check.tensors() - check.passed_tensors();
    const bool within =
        static_cast<double>(failed) / check.tensors() <= options.err_rate();
    absl::StrAppendFormat(&summary,
                          "; %d of %d output tensors are out of tolerance, "
                          "which %s the err_rate of %g",
                          failed, check.tensors(),
                          within ? "is within" : "exceeds", options.err_rate());
    passed = passed && within;
  }
  if (options.has_max_drop()) {
    const bool within = drop && drop->points <= options.max_drop() + 1e-9;
    absl::StrAppend(
        &summary,
        drop
            ? absl::StrFormat(
                  "; top-1 %s is down %.2f points, which %s the max_drop of %g",
                  drop->by_labels ? "accuracy" : "agreement", drop->points,
                  within ? "is within" : "exceeds", options.max_drop())
            : "; no output has class scores, so max_drop cannot be met");
    passed = passed && within;
  }
  v1::Verdict verdict;
  verdict.set_passed(passed);
  verdict.set_summary(summary + ".");
  return verdict;
}

}  // namespace quantd
