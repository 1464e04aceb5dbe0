#ifndef QUANTD_ENGINE_DATA_SAMPLE_RUNNER_H_
#define QUANTD_ENGINE_DATA_SAMPLE_RUNNER_H_

#include <cstddef>
#include <functional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "engine/data/sample_set.h"
#include "engine/metrics/scores.h"

namespace quantd {

// Works through samples on several threads. An error names its sample, and is
// that of the first failing sample whatever the timing.
class SampleRunner {
 public:
  // Called after each sample, one call at a time.
  using OnProgress = std::function<void(size_t done, size_t total)>;

  explicit SampleRunner(int threads, OnProgress on_progress = {})
      : threads_(threads), on_progress_(std::move(on_progress)) {}

  int threads() const { return threads_; }

  absl::Status ForEach(
      const SampleSet& samples,
      const std::function<absl::Status(const Sample&)>& work) const;

  // The same for work that is not on samples. It reports no progress.
  absl::Status ForEachIndex(
      size_t count, const std::function<absl::Status(size_t)>& work) const;

  // The same, reporting after each.
  absl::Status CountEachIndex(
      size_t count, const std::function<absl::Status(size_t)>& work) const;
  // Reports the progress of such work.
  void Report(size_t done, size_t total) const {
    if (on_progress_) on_progress_(done, total);
  }

  // Calls `map` side by side, and `reduce` on its results one at a time in the
  // samples' order, so that sums of floats do not depend on the threads.
  template <typename Map, typename Reduce>
  absl::Status MapReduce(const SampleSet& samples, Map map,
                         Reduce reduce) const {
    return Run(samples, [&](const Sample& sample) -> absl::StatusOr<Commit> {
      ASSIGN_OR_RETURN(auto result, map(sample));
      return Commit([&reduce, result = std::move(result)] { reduce(result); });
    });
  }

 private:
  using Commit = std::function<void()>;

  absl::Status Run(
      const SampleSet& samples,
      const std::function<absl::StatusOr<Commit>(const Sample&)>& work) const;

  absl::Status RunInOrder(
      size_t count,
      const std::function<absl::StatusOr<Commit>(size_t)>& work) const;

  int threads_;
  OnProgress on_progress_;
};

// Compares two ways of getting a sample's outputs, by all the job's metrics.
using RunSample = std::function<absl::StatusOr<Outputs>(const Sample&)>;
absl::StatusOr<Scores> ScoreSamples(const Criteria& criteria,
                                    const SampleSet& samples,
                                    const SampleRunner& runner,
                                    const RunSample& reference,
                                    const RunSample& candidate);

}  // namespace quantd

#endif  // QUANTD_ENGINE_DATA_SAMPLE_RUNNER_H_
