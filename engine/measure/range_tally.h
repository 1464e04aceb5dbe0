#ifndef QUANTD_ENGINE_MEASURE_RANGE_TALLY_H_
#define QUANTD_ENGINE_MEASURE_RANGE_TALLY_H_

#include <cstdint>
#include <span>

#include "absl/synchronization/mutex.h"
#include "engine/encoding/statistics.h"
#include "engine/plan/plan.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// Holds an activation's float values against its grid. Thread-safe.
class RangeTally {
 public:
  explicit RangeTally(const Grid& grid);

  void Add(std::span<const float> values);
  bool empty() const;
  v1::RangeReport Report() const;

 private:
  const Grid& grid_;
  mutable absl::Mutex mutex_;
  Statistics statistics_ ABSL_GUARDED_BY(mutex_);
  uint64_t count_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t clipped_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_RANGE_TALLY_H_
