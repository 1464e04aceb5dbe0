// For a window of the histogram, P is the window with the outliers added to its
// end bins, and R is the window without them, averaged in 255 groups over the
// bins that P uses. Empty bins of each get 0.0001, taken from the others.
//
// R is constant within a group, so with running sums a window costs 255 steps
// and not one for each bin.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "engine/encoding/ranges.h"

namespace quantd {
namespace {

constexpr int kHalf = 4000;
constexpr int kBins = (2 * kHalf) + 1;
constexpr int kLevels = 255;
constexpr double kEpsilon = 1e-4;

// The statistics' counts in TVM's bins, which span the largest magnitude. The
// values in a bin are taken to be evenly spaced, so counts stay whole numbers
// and a lone value stays in one bin.
std::vector<double> Rebin(const Statistics& statistics) {
  const double magnitude = statistics.magnitude();
  const double width = statistics.bin_width();
  const auto position = [&](double value) {
    const Bounds seen = statistics.extremes();
    return (std::clamp<double>(value, seen.low, seen.high) + magnitude) /
           (2 * magnitude) * kBins;
  };
  std::vector<double> counts(kBins);
  counts[kHalf] = static_cast<double>(statistics.zeros());
  for (int bin = 0; bin < 2 * Statistics::kBinsPerSide; ++bin) {
    const auto count = static_cast<double>(statistics.bins()[bin]);
    if (count == 0) continue;
    const double from = position((bin - Statistics::kBinsPerSide) * width);
    const double to = position((bin + 1 - Statistics::kBinsPerSide) * width);
    double placed = 0;
    for (int target = std::min(static_cast<int>(from), kBins - 1);
         placed < count; ++target) {
      const double below =
          target + 1 >= to || target + 1 == kBins
              ? count
              : std::round(count * (target + 1 - from) / (to - from));
      counts[target] += below - placed;
      placed = below;
    }
  }
  return counts;
}

// Over some bins with counts p, of which `used` are not empty.
struct Sums {
  static Sums Of(double p) {
    return p == 0 ? Sums() : Sums{p, 1, p * std::log(p), std::log(p)};
  }
  Sums operator+(const Sums& other) const {
    return {p + other.p, used + other.used, p_log_p + other.p_log_p,
            log_p + other.log_p};
  }
  Sums operator-(const Sums& other) const {
    return *this + Sums{-other.p, -other.used, -other.p_log_p, -other.log_p};
  }

  double p = 0;
  double used = 0;
  double p_log_p = 0;
  double log_p = 0;
};

// `before[i]` sums the bins below i.
double Divergence(const std::vector<Sums>& before, int half) {
  const int first = kHalf - half;
  const int end = kHalf + half + 1;
  const int size = end - first;
  const Sums first_bin = Sums::Of(before[first + 1].p);
  const Sums last_bin = Sums::Of(before[kBins].p - before[end - 1].p);
  const Sums all = first_bin + (before[end - 1] - before[first + 1]) + last_bin;

  struct Group {
    Sums of_p;
    double level;  // R where P is not empty.
  };
  std::array<Group, kLevels> groups;
  double r_total = 0;
  double r_used = 0;
  for (int g = 0; g < kLevels; ++g) {
    const bool is_last = g == kLevels - 1;
    const int from = std::max(first + (g * (size / kLevels)), first + 1);
    const int to = is_last ? end : first + ((g + 1) * (size / kLevels));
    const Sums inside = before[to] - before[from];
    Sums of_p = is_last ? before[end - 1] - before[from] + last_bin : inside;
    if (g == 0) of_p = of_p + first_bin;
    groups[g] = {of_p, inside.used > 0 ? inside.p / inside.used : 0};
    r_total += groups[g].level * of_p.used;
    r_used += groups[g].level > 0 ? of_p.used : 0;
  }
  if (r_used == 0) return std::numeric_limits<double>::infinity();

  // Bins that P leaves empty are 0.0001 in both, and add nothing here.
  const double p_loss = kEpsilon * (size - all.used) / all.used;
  const double r_loss = kEpsilon * (size - r_used) / r_used;
  // (p - loss) log(p - loss), to first order in the loss.
  double sum = all.p_log_p - (p_loss * (all.log_p + all.used));
  for (const auto& [of_p, level] : groups) {
    if (of_p.used == 0) continue;
    sum -= (of_p.p - (p_loss * of_p.used)) *
           std::log(level > 0 ? level - r_loss : kEpsilon);
  }
  return (sum / all.p) + std::log(r_total / all.p);
}

}  // namespace

float KlThreshold(const Statistics& statistics) {
  if (statistics.bins().empty()) return 0;
  std::vector<Sums> before(1);
  before.reserve(kBins + 1);
  for (const double count : Rebin(statistics)) {
    before.push_back(before.back() + Sums::Of(count));
  }
  int best = kHalf;
  double least = std::numeric_limits<double>::infinity();
  for (int half = kLevels / 2; half <= kHalf; ++half) {
    const double divergence = Divergence(before, half);
    if (divergence < least) {
      least = divergence;
      best = half;
    }
  }
  return statistics.magnitude() * static_cast<float>((2 * best) + 1) / kBins;
}

}  // namespace quantd
