#ifndef QUANTD_ENGINE_METRICS_METRIC_H_
#define QUANTD_ENGINE_METRICS_METRIC_H_

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/metrics/comparison.h"
#include "engine/metrics/criteria.h"
#include "engine/metrics/interval.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// As v1::MetricReport.
struct Figure {
  std::string name;  // One that FindMetricName knows.
  std::optional<size_t> output;
  Estimate estimate;
  double items = 1;  // The answers, objects or vectors that it rests on.
  std::string part;
  bool is_broken = false;  // Whether the output has new NaN or infinities.
};

// A part of the verdict.
struct Finding {
  bool met = true;
  std::string clause;          // Empty if there is nothing to say.
  double times_to_settle = 1;  // As TimesToSettle.
};

// One measure of how far a model's outputs are from the float model's.
class Metric {
 public:
  virtual ~Metric() = default;

  virtual void Add(const Comparison& sample) = 0;
  // `other` is the same metric, of later samples.
  virtual void Merge(const Metric& other) = 0;

  // Requirements are held against these, and the search steers by them.
  virtual std::vector<Figure> Figures() const { return {}; }

  // For a metric with fields of the report, or options, of its own: fills in
  // the first, and holds the model to the second.
  virtual absl::StatusOr<Finding> Conclude(v1::Report& /*report*/) const {
    return Finding();
  }
  // How much less noise the search should aim for, to meet those options.
  virtual absl::StatusOr<double> ShortfallDb() const { return 0; }
};

// Each gives null if the criteria have no use for it. They must outlive it.
std::unique_ptr<Metric> MakeSqnr(const Criteria& criteria);
std::unique_ptr<Metric> MakeTolerance(const Criteria& criteria);
std::unique_ptr<Metric> MakeTop1(const Criteria& criteria);
std::unique_ptr<Metric> MakeDivergence(const Criteria& criteria);
std::unique_ptr<Metric> MakeBoxMap(const Criteria& criteria);
std::unique_ptr<Metric> MakeMaskIou(const Criteria& criteria);
std::unique_ptr<Metric> MakeCosine(const Criteria& criteria);
std::unique_ptr<Metric> MakeNeighbourRecall(const Criteria& criteria);
std::unique_ptr<Metric> MakeRankCorrelation(const Criteria& criteria);
std::unique_ptr<Metric> MakeMelDistance(const Criteria& criteria);

// The metrics that the criteria have a use for.
std::vector<std::shared_ptr<Metric>> MakeMetrics(const Criteria& criteria);

// A metric that is sums over the samples, for each of the task's outputs.
class SummedMetric : public Metric {
 public:
  explicit SummedMetric(const Criteria& criteria) : criteria_(criteria) {}

  void Add(const Comparison& sample) override;
  void Merge(const Metric& other) override;
  std::vector<Figure> Figures() const final;

 protected:
  const Criteria& criteria() const { return criteria_; }

 private:
  // Of one sample. The judged model's tensor may have any shape.
  virtual Tally::Sums SumsOf(const Comparison& sample,
                             const TaskOutput& output) = 0;
  // They need not name the output.
  virtual std::vector<Figure> FiguresOf(const Tally& tally) const = 0;

  const Criteria& criteria_;
  std::map<size_t, Tally> tallies_;  // By output.
};

// Whether both models gave one tensor for the output.
inline bool HasTensors(const Comparison& sample, size_t output) {
  return sample.expected[output].size() == 1 &&
         sample.actual[output].size() == 1;
}

// Adds to a list of samples, and keeps the few with the lowest values.
void KeepWorst(std::span<const v1::WorstSample> more,
               std::vector<v1::WorstSample>& worst);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METRICS_METRIC_H_
