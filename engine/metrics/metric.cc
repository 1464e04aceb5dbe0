#include "engine/metrics/metric.h"

#include <array>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "engine/metrics/sqnr.h"

namespace quantd {
namespace {

// In the order of the verdict. SQNR stays first: it lists the report's outputs.
constexpr std::array kMetrics = {MakeSqnr, MakeTolerance, MakeTop1};

}  // namespace

Criteria Criteria::Of(const Model& reference, const v1::Options& options) {
  Criteria criteria{options, {}, FindClassAxes(reference)};
  for (const Port& output : reference.graph.outputs) {
    criteria.outputs.push_back(output.name);
  }
  return criteria;
}

Scores::Scores(const Criteria& criteria) {
  for (const auto make : kMetrics) {
    if (auto metric = make(criteria)) metrics_.push_back(std::move(metric));
  }
}

void Scores::Add(const Comparison& sample) {
  for (const auto& metric : metrics_) metric->Add(sample);
}

void Scores::Merge(const Scores& other) {
  for (size_t i = 0; i < metrics_.size(); ++i) {
    metrics_[i]->Merge(*other.metrics_[i]);
  }
}

double Scores::SqnrDb() const {
  return static_cast<const Sqnr&>(*metrics_[0]).WorstDb();
}

absl::StatusOr<double> Scores::ShortfallDb(size_t others) const {
  double most = 0;
  for (const auto& metric : metrics_) {
    ASSIGN_OR_RETURN(const double shortfall, metric->ShortfallDb(others));
    most = std::max(most, shortfall);
  }
  return most;
}

absl::Status Scores::Conclude(v1::Report& report) const {
  bool passed = true;
  std::vector<std::string> clauses;
  for (const auto& metric : metrics_) {
    ASSIGN_OR_RETURN(const Finding finding, metric->Conclude(report));
    passed = passed && finding.met;
    if (!finding.clause.empty()) clauses.push_back(finding.clause);
  }
  report.mutable_verdict()->set_passed(passed);
  report.mutable_verdict()->set_summary(absl::StrJoin(clauses, "; ") + ".");
  return absl::OkStatus();
}

}  // namespace quantd
