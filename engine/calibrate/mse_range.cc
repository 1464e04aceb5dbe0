#include "engine/calibrate/mse_range.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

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
  Side(const Statistics& statistics, int direction, double extreme)
      : width_(statistics.bin_width()), extreme_(extreme), sums_(1) {
    const int first = Statistics::kBinsPerSide - (direction < 0 ? 1 : 0);
    for (int bin = 0; bin < Statistics::kBinsPerSide; ++bin) {
      const auto count =
          static_cast<double>(statistics.bins()[first + (direction * bin)]);
      const double x = std::min((bin + 0.5) * width_, extreme);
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

// The best end for one side, with the other side's end fixed.
double BestEnd(const Side& side, const Side& other, double other_end,
               int steps) {
  double best = side.extreme();
  double least = std::numeric_limits<double>::infinity();
  double end = side.extreme();
  for (int i = 0; i < kCandidates; ++i, end *= kShrink) {
    const double step = (end + other_end) / steps;
    const double error = side.Error(end, step) + other.Error(other_end, step);
    if (error < least) {
      least = error;
      best = end;
    }
  }
  return best;
}

}  // namespace

Bounds MseRange(const Statistics& statistics, int steps) {
  if (statistics.bins().empty()) return {0, 0};
  const Side negative(statistics, -1,
                      std::max(-statistics.extremes().low, 0.0F));
  const Side positive(statistics, 1,
                      std::max(statistics.extremes().high, 0.0F));
  double below = negative.extreme();
  double above = positive.extreme();
  for (int round = 0; round < kRounds; ++round) {
    above = BestEnd(positive, negative, below, steps);
    below = BestEnd(negative, positive, above, steps);
  }
  return {static_cast<float>(-below), static_cast<float>(above)};
}

}  // namespace quantd
