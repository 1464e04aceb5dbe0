#include "engine/measure/range_tally.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "engine/runtime/scans.h"

namespace quantd {
namespace {

constexpr int kReportedBins = 64;

}  // namespace

RangeTally::RangeTally(const Grid& grid) : grid_(grid) {}

void RangeTally::Add(std::span<const float> values) {
  const float low = grid_.Ends().low - (grid_.scales[0] / 2);
  const float high = grid_.Ends().high + (grid_.scales[0] / 2);
  const uint64_t clipped = CountOutside(values, low, high);
  const absl::MutexLock lock(mutex_);
  statistics_.Add(values, Counting::kThinned);
  count_ += values.size();
  clipped_ += clipped;
}

bool RangeTally::empty() const {
  const absl::MutexLock lock(mutex_);
  return statistics_.empty() || statistics_.has_non_finite();
}

v1::RangeReport RangeTally::Report() const {
  const absl::MutexLock lock(mutex_);
  const Bounds seen = statistics_.extremes();
  v1::RangeReport report;
  report.set_tensor(grid_.name);
  report.set_low(grid_.Ends().low);
  report.set_high(grid_.Ends().high);
  report.set_seen_min(seen.low);
  report.set_seen_max(seen.high);
  report.set_clipped_share(static_cast<double>(clipped_) / count_);
  report.set_zero_share(
      std::min(1.0, static_cast<double>(statistics_.zeros()) / count_));

  std::vector<uint64_t> counts(kReportedBins);
  const double span = static_cast<double>(seen.high) - seen.low;
  for (int bin = 0; bin < std::ssize(statistics_.bins()); ++bin) {
    const double centre =
        (bin - Statistics::kBinsPerSide + 0.5) * statistics_.bin_width();
    const double position =
        span > 0 ? (centre - seen.low) / span * kReportedBins : 0;
    counts[static_cast<int>(std::clamp(position, 0.0, kReportedBins - 1.0))] +=
        statistics_.bins()[bin];
  }
  for (const uint64_t count : counts) {
    report.add_histogram(
        std::min<uint64_t>(count, std::numeric_limits<uint32_t>::max()));
  }
  return report;
}

}  // namespace quantd
