#ifndef QUANTD_ENGINE_METRICS_METRIC_H_
#define QUANTD_ENGINE_METRICS_METRIC_H_

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/metrics/class_axis.h"
#include "engine/runtime/stock_model.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// What a model is judged by.
struct Criteria {
  static Criteria Of(const Model& reference, const v1::Options& options);

  v1::Options options;
  std::vector<std::string> outputs;
  std::vector<ClassAxis> class_axes;  // By output.
  // Whether the figures go into a report. Else only a search reads them.
  bool is_final = false;
  // What the same model had on better samples, if that is known.
  std::optional<double> known_sqnr_db;
};

// One sample's outputs, from the float model and from the one that is judged.
struct Comparison {
  const Outputs& expected;
  const Outputs& actual;
  std::span<const int64_t> labels;
};

// A part of the verdict.
struct Finding {
  bool met = true;
  std::string clause;  // Empty if there is nothing to say.
};

// One measure of how far a model's outputs are from the float model's.
class Metric {
 public:
  virtual ~Metric() = default;

  virtual void Add(const Comparison& sample) = 0;
  // `other` is the same metric, of other samples.
  virtual void Merge(const Metric& other) = 0;

  // Adds its figures and warnings, and holds them to what the options require.
  virtual absl::StatusOr<Finding> Conclude(v1::Report& report) const = 0;
  // How much less noise the search should aim for, so that the requirement is
  // met on so many other samples.
  virtual absl::StatusOr<double> ShortfallDb(size_t /*others*/) const {
    return 0;
  }
};

// Each gives null if the criteria have no use for it. They must outlive it.
std::unique_ptr<Metric> MakeSqnr(const Criteria& criteria);
std::unique_ptr<Metric> MakeTolerance(const Criteria& criteria);
std::unique_ptr<Metric> MakeTop1(const Criteria& criteria);

// All of a job's metrics together. Copies share their sums.
class Scores {
 public:
  explicit Scores(const Criteria& criteria);

  void Add(const Comparison& sample);
  void Merge(const Scores& other);

  double SqnrDb() const;  // Of the worst output.
  absl::StatusOr<double> ShortfallDb(size_t others) const;
  // Adds the figures and the verdict.
  absl::Status Conclude(v1::Report& report) const;

 private:
  std::vector<std::shared_ptr<Metric>> metrics_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_METRICS_METRIC_H_
