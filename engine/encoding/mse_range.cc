#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "engine/encoding/ranges.h"

namespace quantd {
namespace {

// Each end is tried at kShrink^0 ... kShrink^(kCandidates - 1) of its extreme,
// which reaches down to 1%.
constexpr int kCandidates = 230;
constexpr double kShrink = 0.98;
constexpr int kRounds = 3;

// The magnitudes on one side of zero, as running sums over the bins' centres,
// so that a candidate range costs a constant time.
class Side {
 public:
  Side(const Statistics& statistics, int direction)
      : width_(statistics.bin_width()),
        extreme_(std::max(direction < 0 ? -statistics.extremes().low
                                        : statistics.extremes().high,
                          0.0F)),
        sums_(1) {
    const int first = Statistics::kBinsPerSide - (direction < 0 ? 1 : 0);
    for (int bin = 0; bin < Statistics::kBinsPerSide; ++bin) {
      const auto count =
          static_cast<double>(statistics.bins()[first + (direction * bin)]);
      const double x = std::min((bin + 0.5) * width_, extreme_);
      const Sums& before = sums_.back();
      sums_.push_back({before.count + count, before.x + (count * x),
                       before.squares + (count * x * x)});
    }
  }

  double extreme() const { return extreme_; }

  // Values under half a step round to zero, values past `end` are clipped, and
  // the error of those between is uniform within a step.
  double Error(double end, double step) const {
    const Sums& small = Below(std::min(step / 2, end));
    const Sums& inside = Below(end + (step / 2));
    const Sums& all = sums_.back();
    const double clipped = (all.squares - inside.squares) -
                           (2 * end * (all.x - inside.x)) +
                           (end * end * (all.count - inside.count));
    return small.squares + ((inside.count - small.count) * step * step / 12) +
           clipped;
  }

 private:
  struct Sums {
    double count = 0;
    double x = 0;
    double squares = 0;
  };

  const Sums& Below(double magnitude) const {
    return sums_[std::min<size_t>(std::lround(magnitude / width_),
                                  sums_.size() - 1)];
  }

  double width_;
  double extreme_;
  std::vector<Sums> sums_;
};

// The end, up to `extreme`, for which error(end) is least.
template <typename Error>
double BestEnd(double extreme, Error error) {
  double best = extreme;
  double least = std::numeric_limits<double>::infinity();
  double end = extreme;
  for (int i = 0; i < kCandidates; ++i, end *= kShrink) {
    if (const double candidate = error(end); candidate < least) {
      least = candidate;
      best = end;
    }
  }
  return best;
}

}  // namespace

Bounds MseRange(const Statistics& statistics, int steps) {
  if (statistics.bins().empty()) return {0, 0};
  const Side negative(statistics, -1);
  const Side positive(statistics, 1);
  const auto error = [&](double below, double above) {
    const double step = (below + above) / steps;
    return negative.Error(below, step) + positive.Error(above, step);
  };
  double below = negative.extreme();
  double above = positive.extreme();
  for (int round = 0; round < kRounds; ++round) {
    above = BestEnd(positive.extreme(),
                    [&](double end) { return error(below, end); });
    below = BestEnd(negative.extreme(),
                    [&](double end) { return error(end, above); });
  }
  return {static_cast<float>(-below), static_cast<float>(above)};
}

float MseThreshold(const Statistics& statistics, int steps) {
  if (statistics.bins().empty()) return 0;
  const Side negative(statistics, -1);
  const Side positive(statistics, 1);
  return static_cast<float>(BestEnd(statistics.magnitude(), [&](double end) {
    return negative.Error(end, end / steps) + positive.Error(end, end / steps);
  }));
}

}  // namespace quantd
