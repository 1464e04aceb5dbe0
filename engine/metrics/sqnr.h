#ifndef QUANTD_ENGINE_METRICS_SQNR_H_
#define QUANTD_ENGINE_METRICS_SQNR_H_

#include <vector>

#include "engine/metrics/difference.h"
#include "engine/metrics/metric.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// Up to here min_sqnr only catches a ruined model, which the user should see.
// Above it, it is a budget to search for.
inline constexpr double kRuinedSqnrDb = 10;

// The signal-to-quantization-noise ratio of each output.
class Sqnr : public Metric {
 public:
  explicit Sqnr(const Criteria& criteria)
      : criteria_(&criteria),
        sums_(criteria.outputs.size()),
        squared_noise_(sums_.size()) {}

  void Add(const Comparison& sample) override;
  void Merge(const Metric& other) override;
  absl::StatusOr<Finding> Conclude(v1::Report& report) const override;
  absl::StatusOr<double> ShortfallDb(size_t others) const override;

  double WorstDb() const { return sums_[Worst()].SqnrDb(); }
  // The sum over the outputs of noise over signal.
  double RelativeNoise() const;

 private:
  size_t Worst() const;

  const Criteria* criteria_;
  size_t samples_ = 0;
  std::vector<Difference> sums_;       // By output.
  std::vector<double> squared_noise_;  // Of each sample, summed.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_METRICS_SQNR_H_
