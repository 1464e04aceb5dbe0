#include <algorithm>
#include <numeric>

#include "engine/encoding/ranges.h"

namespace quantd {
namespace {

// Walks in from the outermost bins of the chosen sides, until more values have
// been passed than may be clipped. Gives the outer edge of that bin.
float Threshold(const Statistics& statistics, double share, bool negative,
                bool positive) {
  constexpr int kSide = Statistics::kBinsPerSide;
  const std::vector<uint64_t>& bins = statistics.bins();
  if (bins.empty()) return 0;
  const uint64_t count =
      std::accumulate(bins.begin(), bins.end(), statistics.zeros());
  const uint64_t element =
      std::min(static_cast<uint64_t>(share * count), count - 1);
  uint64_t passed = 0;
  for (int bin = kSide - 1; bin >= 0; --bin) {
    if (negative) passed += bins[kSide - 1 - bin];
    if (positive) passed += bins[kSide + bin];
    if (passed > count - 1 - element) {
      return static_cast<float>((bin + 1) * statistics.bin_width());
    }
  }
  return 0;
}

}  // namespace

float PercentileThreshold(const Statistics& statistics, double share) {
  return std::min(Threshold(statistics, share, true, true),
                  statistics.magnitude());
}

Bounds PercentileRange(const Statistics& statistics, double share) {
  const Bounds seen = statistics.extremes();
  return {std::max(-Threshold(statistics, share, true, false),
                   std::min(seen.low, 0.0F)),
          std::min(Threshold(statistics, share, false, true),
                   std::max(seen.high, 0.0F))};
}

}  // namespace quantd
