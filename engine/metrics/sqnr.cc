#include "engine/metrics/sqnr.h"

#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace quantd {
namespace {

absl::Status ReportOutput(const std::string& name, const Difference& difference,
                          v1::Report& report) {
  if (difference.undefined > 0 && difference.compared == 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the original model gives only NaN for output '", name,
        "' on the evaluation samples, so there is nothing to check against"));
  }
  v1::OutputReport& output = *report.add_outputs();
  output.set_name(name);
  output.set_sqnr_db(difference.SqnrDb());
  output.set_cosine(difference.Cosine());
  output.set_max_abs_error(difference.max_error);

  const auto warn_if = [&](bool happened, std::string_view what) {
    if (happened) {
      report.add_warnings(absl::StrCat("Output '", name, "' ", what));
    }
  };
  warn_if(difference.undefined > 0,
          "has NaN in the original model; those elements were left out.");
  warn_if(difference.broken > 0,
          "has NaN or infinities that the original model does not have.");
  warn_if(difference.mismatches > 0,
          absl::StrFormat(
              "holds classes or indices, of which %.1f%% changed. Its SQNR "
              "counts each as wholly wrong: 10 dB is one in ten.",
              100 * difference.noise / difference.signal));
  warn_if(difference.shape_mismatches > 0,
          "changed its shape on some samples, as after non-maximum "
          "suppression; elements were compared by position, which overstates "
          "the error.");
  warn_if(
      difference.signal == 0 && difference.noise == 0,
      "was empty or zero on every evaluation sample, so it is not checked.");
  return absl::OkStatus();
}

}  // namespace

void Sqnr::Add(const Comparison& sample) {
  ++samples_;
  for (size_t i = 0; i < sums_.size(); ++i) {
    const Difference sums = Compare(sample.expected[i], sample.actual[i]);
    sums_[i] += sums;
    squared_noise_[i] += sums.noise * sums.noise;
  }
}

void Sqnr::Merge(const Metric& other) {
  const auto& more = static_cast<const Sqnr&>(other);
  samples_ += more.samples_;
  for (size_t i = 0; i < sums_.size(); ++i) {
    sums_[i] += more.sums_[i];
    squared_noise_[i] += more.squared_noise_[i];
  }
}

absl::StatusOr<Finding> Sqnr::Conclude(v1::Report& report) const {
  for (size_t i = 0; i < sums_.size(); ++i) {
    RETURN_IF_ERROR(ReportOutput(criteria_->outputs[i], sums_[i], report));
  }
  const v1::Options& options = criteria_->options;
  const std::optional<double> known = criteria_->known_sqnr_db;
  std::string clause =
      absl::StrFormat("The worst output, '%s', has an SQNR of %.1f dB",
                      criteria_->outputs[Worst()], WorstDb());
  if (known) {
    absl::StrAppendFormat(
        &clause, " on random inputs; on real ones the same bytes had %.1f dB",
        *known);
  }
  if (!options.has_min_sqnr()) {
    return Finding{true, clause + "; none was required"};
  }
  const bool met = known.value_or(WorstDb()) >= options.min_sqnr();
  return Finding{met,
                 absl::StrFormat("%s, which %s the required %g dB", clause,
                                 met ? "meets" : "misses", options.min_sqnr())};
}

// Other samples are taken to come out two standard errors worse.
absl::StatusOr<double> Sqnr::ShortfallDb(size_t others) const {
  const double required = criteria_->options.min_sqnr();
  if (required <= kRuinedSqnrDb) return 0;
  const double noise = sums_[Worst()].noise;
  // The variance of one sample's noise, over its squared mean.
  const double spread =
      noise > 0 ? (samples_ * squared_noise_[Worst()] / noise / noise) - 1 : 0;
  const double variance =
      std::max(0.0, spread) * ((1.0 / samples_) + (1.0 / others));
  return required -
         (WorstDb() - (10 * std::log10(1 + (2 * std::sqrt(variance)))));
}

double Sqnr::RelativeNoise() const {
  double noise = 0;
  for (const Difference& sums : sums_) {
    noise += std::pow(10, -sums.SqnrDb() / 10);
  }
  return noise;
}

size_t Sqnr::Worst() const {
  return std::ranges::min_element(sums_, {}, &Difference::SqnrDb) -
         sums_.begin();
}

std::unique_ptr<Metric> MakeSqnr(const Criteria& criteria) {
  return std::make_unique<Sqnr>(criteria);
}

}  // namespace quantd
