#include "engine/metrics/scores.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <limits>
#include <numbers>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/metrics/difference.h"

namespace quantd {
namespace {

// A figure near its worst says little of how far the noise has to fall.
constexpr double kMostShortfallDb = 9;

// A requirement with the figures that it is held against, the worst first.
struct Check {
  Requirement requirement;
  std::vector<const Figure*> figures;
};

bool IsJudged(const Criteria& criteria, const Figure& figure) {
  return !figure.output || !criteria.outputs[*figure.output].is_state ||
         figure.is_broken;
}

Check CheckOf(const Requirement& requirement, std::span<const Figure> figures,
              const std::function<bool(const Figure&)>& applies) {
  Check check{requirement};
  for (const Figure& figure : figures) {
    if (figure.name == requirement.metric && applies(figure)) {
      check.figures.push_back(&figure);
    }
  }
  std::ranges::stable_sort(check.figures, {}, [&](const Figure* figure) {
    return requirement.is_least ? figure->estimate.value
                                : -figure->estimate.value;
  });
  return check;
}

// A default with too little to go by gives way to the SQNR's floor.
std::vector<Check> ChecksOf(const Criteria& criteria,
                            std::span<const Figure> figures) {
  std::vector<Check> checks;
  std::set<size_t> covered;
  std::set<size_t> uncovered;
  bool asks_accuracy = criteria.options.has_max_drop();
  for (const Requirement& requirement : criteria.requirements) {
    const double least = requirement.is_default
                             ? FindMetricName(requirement.metric)->least_items
                             : 0;
    Check check = CheckOf(requirement, figures, [&](const Figure& figure) {
      return IsJudged(criteria, figure) && figure.items >= least;
    });
    const bool is_of_task = !FindMetricName(requirement.metric)->tasks.empty();
    asks_accuracy |= is_of_task;
    for (const TaskOutput& output : criteria.task.outputs) {
      // A detector's figures read its outputs together.
      const bool is_held =
          std::ranges::any_of(check.figures, [&](const Figure* figure) {
            return criteria.task.detector || figure->output == output.place;
          });
      if (is_held && is_of_task) covered.insert(output.place);
      if (!is_held && requirement.is_default) uncovered.insert(output.place);
    }
    if (!requirement.is_default || !check.figures.empty()) {
      checks.push_back(std::move(check));
    }
  }
  if (!criteria.has_floor &&
      !(criteria.options.min_sqnr_off() && asks_accuracy)) {
    return checks;
  }
  const auto is_covered = [&](size_t output) {
    return !criteria.task.is_doubtful && covered.contains(output) &&
           !uncovered.contains(output);
  };
  // A task's metric may not see a NaN.
  Check floor =
      CheckOf({"sqnr_db", true, kRuinedSqnrDb, true}, figures,
              [&](const Figure& figure) {
                return figure.is_broken ||
                       (criteria.has_floor && IsJudged(criteria, figure) &&
                        !is_covered(*figure.output));
              });
  if (!floor.figures.empty()) checks.push_back(std::move(floor));
  return checks;
}

std::string SqnrClause(const Criteria& criteria, const Figure& figure,
                       bool of_all) {
  return absl::StrFormat(
      "the worst %soutput, '%s', has an SQNR of %.1f dB%s",
      of_all ? "" : "other ", criteria.outputs[*figure.output].name,
      figure.estimate.value,
      figure.part.empty() ? "" : " in its part " + figure.part);
}

Finding FindingOf(const Criteria& criteria, const Check& check) {
  const Requirement& requirement = check.requirement;
  if (check.figures.empty()) {
    return {false,
            absl::StrCat(requirement.metric, " could not be measured, so ",
                         requirement.Text(), " is not met")};
  }
  const Figure& worst = *check.figures[0];
  Finding finding{
      .met = requirement.IsMetBy(worst.estimate.value),
      .times_to_settle = TimesToSettle(worst.estimate, requirement.bound)};
  const auto meets = [&] { return finding.met ? "meets" : "misses"; };
  const char* const origin = requirement.is_default ? "default" : "required";
  if (requirement.metric != "sqnr_db" || !requirement.is_least) {
    finding.clause = absl::StrFormat(
        "%s%s is %.4g, which %s the %s %s", requirement.metric,
        worst.output ? " of '" + criteria.outputs[*worst.output].name + "'"
                     : "",
        worst.estimate.value, meets(), origin, requirement.Text());
    return finding;
  }
  finding.clause = SqnrClause(
      criteria, worst,
      !requirement.is_default || criteria.task.outputs.empty() ||
          std::ranges::any_of(check.figures, [&](const Figure* figure) {
            return criteria.InTask(*figure->output) != nullptr;
          }));
  if (const auto& known = criteria.known) {
    absl::StrAppendFormat(
        &finding.clause,
        " on random inputs; on real ones the same bytes had %.1f dB",
        known->sqnr_db());
    if (known->passed_by_task() && requirement.is_default) {
      return {true, finding.clause + ", and passed by their task's metrics"};
    }
    if (!known->missed_default().empty() && requirement.is_default) {
      return {false, absl::StrCat(finding.clause, ", and missed the default ",
                                  known->missed_default())};
    }
    finding.met = requirement.IsMetBy(known->sqnr_db());
    finding.times_to_settle = 1;
  }
  absl::StrAppendFormat(&finding.clause, ", which %s the %s %g dB", meets(),
                        origin, requirement.bound);
  return finding;
}

void AddMetric(const Criteria& criteria, const Figure& figure,
               std::span<const Check> checks, v1::Report& report) {
  v1::MetricReport& metric = *report.add_metrics();
  metric.set_name(figure.name);
  if (figure.output) metric.set_output(criteria.outputs[*figure.output].name);
  metric.set_part(figure.part);
  metric.set_value(figure.estimate.value);
  const Interval interval = figure.estimate.interval(1);
  metric.set_low(std::min(interval.low, metric.value()));
  metric.set_high(std::max(interval.high, metric.value()));
  for (const Check& check : checks) {
    if (std::ranges::count(check.figures, &figure) > 0) {
      metric.add_requirements(check.requirement.Text());
    }
  }
}

// One clear miss settles a failure, but a pass needs every requirement settled.
void Judge(std::span<Finding> findings, size_t samples, v1::Verdict& verdict) {
  std::ranges::stable_sort(findings, {}, &Finding::met);  // Misses first.
  const bool passed = std::ranges::all_of(findings, &Finding::met);
  double times = passed ? 1 : std::numeric_limits<double>::infinity();
  std::vector<std::string> clauses;
  for (const Finding& finding : findings) {
    if (!finding.clause.empty()) clauses.push_back(finding.clause);
    if (passed) times = std::max(times, finding.times_to_settle);
    if (!finding.met) times = std::min(times, finding.times_to_settle);
  }
  std::string summary = absl::StrJoin(clauses, "; ") + ".";
  if (summary.starts_with("the ")) summary[0] = 'T';
  if (times > 1) {
    constexpr double kMostSamples = 1e6;
    const double needed = std::min(std::ceil(times * samples), kMostSamples);
    verdict.set_samples_to_settle(static_cast<uint64_t>(needed));
    absl::StrAppendFormat(
        &summary,
        " That is not settled: the result is too near the bound for only %d "
        "sample%s, so others could change the verdict. It would take %s %.0f "
        "samples to be sure.",
        samples, samples == 1 ? "" : "s",
        needed < kMostSamples ? "about" : "over", needed);
  }
  verdict.set_passed(passed);
  verdict.set_summary(summary);
}

}  // namespace

void Scores::Add(Comparison sample) {
  ++samples_;
  sample.Align(*criteria_);
  for (const auto& metric : metrics_) metric->Add(sample);
}

void Scores::Merge(const Scores& other) {
  samples_ += other.samples_;
  for (size_t i = 0; i < metrics_.size(); ++i) {
    metrics_[i]->Merge(*other.metrics_[i]);
  }
}

double Scores::SqnrDb() const {
  double worst = kSqnrLimitDb;
  for (const Figure& figure : metrics_[0]->Figures()) {
    if (IsJudged(*criteria_, figure)) {
      worst = std::min(worst, figure.estimate.value);
    }
  }
  return worst;
}

double Scores::RelativeNoise() const {
  double noise = 0;
  for (const Figure& figure : metrics_[0]->Figures()) {
    if (IsJudged(*criteria_, figure)) {
      noise += std::pow(10, -figure.estimate.value / 10);
    }
  }
  return noise;
}

// Other samples are taken to come out two standard errors worse.
absl::StatusOr<double> Scores::ShortfallDb(size_t others,
                                           bool with_defaults) const {
  const double errors = 2 * std::sqrt(1 + (1.0 * samples_ / others));
  double most = -kSqnrLimitDb;
  const std::vector<Figure> figures = Figures();
  for (const auto& [requirement, held] : ChecksOf(*criteria_, figures)) {
    const MetricName& name = *FindMetricName(requirement.metric);
    const bool is_sqnr = requirement.metric == "sqnr_db";
    // Who asks for no more than that wants to see a ruined model.
    const bool is_aim = requirement.is_default
                            ? with_defaults
                            : !is_sqnr || requirement.bound > kRuinedSqnrDb;
    if (!is_aim || requirement.is_least != name.higher_is_better) continue;
    const double sign = name.higher_is_better ? -1 : 1;
    for (const Figure* figure : held) {
      const Estimate& estimate = figure->estimate;
      const double margin = errors * estimate.error;
      if (is_sqnr) {
        // The noise's own standard error, as a share of it.
        const double spread = margin * std::numbers::ln10 / 10;
        most = std::max(most, requirement.bound - estimate.value +
                                  (10 * std::log10(1 + spread)));
        continue;
      }
      const double damage = (sign * (estimate.value - name.ideal)) + margin;
      const double allowed =
          std::max(sign * (requirement.bound - name.ideal), 1e-12);
      most = std::max(
          most, std::min(10 / name.exponent *
                             std::log10(std::max(damage, 1e-30) / allowed),
                         kMostShortfallDb));
    }
  }
  for (const auto& metric : metrics_) {
    ASSIGN_OR_RETURN(const double shortfall, metric->ShortfallDb());
    if (shortfall > 0) most = std::max(most, shortfall);
  }
  return most;
}

absl::Status Scores::Conclude(std::span<const Figure> costs,
                              v1::Report& report) const {
  const Criteria& criteria = *criteria_;
  std::vector<Figure> figures = Figures();
  figures.insert(figures.end(), costs.begin(), costs.end());
  const std::vector<Check> checks = ChecksOf(criteria, figures);
  std::vector<Finding> findings;
  findings.reserve(checks.size() + metrics_.size() + 2);
  for (const Check& check : checks) {
    findings.push_back(FindingOf(criteria, check));
  }
  if (std::ranges::none_of(checks, [](const Check& check) {
        return FindMetricName(check.requirement.metric)->exponent > 0;
      })) {
    const Check all = CheckOf(
        {"sqnr_db", true}, figures,
        [&](const Figure& figure) { return IsJudged(criteria, figure); });
    findings.insert(findings.begin(),
                    {true, SqnrClause(criteria, *all.figures[0], true) +
                               "; none was required"});
  }
  for (const auto& metric : metrics_) {
    ASSIGN_OR_RETURN(findings.emplace_back(), metric->Conclude(report));
  }
  if (criteria.options.has_max_size()) {
    ASSIGN_OR_RETURN(const uint64_t most,
                     ParseMaxSize(criteria.options.max_size(),
                                  report.sizes().float_bytes()));
    const uint64_t bytes = report.sizes().quantized_bytes();
    findings.push_back(
        {bytes <= most,
         absl::StrFormat("the model has %d bytes, which %s the max_size of %d",
                         bytes, bytes <= most ? "is within" : "exceeds",
                         most)});
  }
  for (const Figure& figure : figures) {
    AddMetric(criteria, figure, checks, report);
  }
  for (const Requirement& requirement : criteria.requirements) {
    if (std::ranges::none_of(checks, [&](const Check& check) {
          return check.requirement.metric == requirement.metric;
        })) {
      report.add_warnings(
          absl::StrCat("The evaluation samples give too little to judge by ",
                       requirement.metric,
                       ", so the SQNR judges in its place. Give more, or more "
                       "typical ones."));
    }
  }
  report.set_task(TaskWord(criteria.task.kind));
  report.set_task_reason(criteria.task.reason);
  v1::Verdict& verdict = *report.mutable_verdict();
  Judge(findings, std::max<size_t>(samples_, report.samples().evaluation()),
        verdict);
  // A plan's record holds no task's metric.
  const bool is_blind =
      criteria.has_random_inputs &&
      (!criteria.known || criteria.task.kind != v1::TASK_TENSOR);
  if (is_blind) {
    absl::StrAppend(
        verdict.mutable_summary(),
        " The inputs were random, so that says little of real ones.");
  }
  verdict.set_heading(!verdict.passed() ? "FAILED"
                                        : (is_blind ? "Unverified" : "Passed"));
  return absl::OkStatus();
}

std::vector<Figure> Scores::Figures() const {
  std::vector<Figure> figures;
  for (size_t i = 1; i <= metrics_.size(); ++i) {
    std::ranges::move(metrics_[i % metrics_.size()]->Figures(),
                      std::back_inserter(figures));
  }
  return figures;
}

}  // namespace quantd
