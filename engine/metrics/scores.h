#ifndef QUANTD_ENGINE_METRICS_SCORES_H_
#define QUANTD_ENGINE_METRICS_SCORES_H_

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/metrics/metric.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// All of a job's metrics together, and the verdict. Copies share their sums.
class Scores {
 public:
  // The criteria must outlive it.
  explicit Scores(const Criteria& criteria)
      : criteria_(&criteria), metrics_(MakeMetrics(criteria)) {}

  void Add(Comparison sample);
  void Merge(const Scores& other);

  // Of the worst part of an output that is judged.
  double SqnrDb() const;
  // The sum over those parts of noise over signal.
  double RelativeNoise() const;
  // How much less noise the search should aim for, so that the requirements are
  // met on so many other samples. It is negative if they leave room.
  absl::StatusOr<double> ShortfallDb(size_t others, bool with_defaults) const;

  // Adds the figures and the verdict. `costs` are the figures of size and
  // speed.
  absl::Status Conclude(std::span<const Figure> costs,
                        v1::Report& report) const;

 private:
  std::vector<Figure> Figures() const;

  const Criteria* criteria_;
  std::vector<std::shared_ptr<Metric>> metrics_;
  size_t samples_ = 0;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_METRICS_SCORES_H_
