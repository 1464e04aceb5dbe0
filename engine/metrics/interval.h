#ifndef QUANTD_ENGINE_METRICS_INTERVAL_H_
#define QUANTD_ENGINE_METRICS_INTERVAL_H_

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace quantd {

// Figures with 95% intervals. Every sample goes through both models, so the
// intervals are paired.

// Samples are summed in so many groups, which bounds a metric's memory.
inline constexpr size_t kSampleGroups = 64;

struct Interval {
  bool Holds(double bound) const { return low <= bound && bound <= high; }

  double low;
  double high;
};

struct Estimate {
  double value;
  // The standard error. It is 0 if the samples show no spread.
  double error;
  // The interval that so many times as many samples would give.
  std::function<Interval(double times)> interval;
};

// For a figure that does not depend on the samples.
Estimate Exactly(double value);

// The jackknife. `figure` leaves out one of the groups, or none. It may give
// NaN if nothing is left. The interval stays within `limits`.
Estimate Jackknife(std::span<const size_t> groups,
                   const std::function<double(std::optional<size_t>)>& figure,
                   Interval limits);

// Wilson's interval for a share of `count` trials.
Interval ShareInterval(double share, double count);
// Tango's for (lost - gained) / count, where each trial is at most one of the
// two.
Interval DropInterval(double lost, double gained, double count);

// Widens an estimate's interval to hold another. Samples that all agree show no
// spread, though the next one may differ.
Estimate AtLeastAsWide(Estimate estimate,
                       std::function<Interval(double times)> other);

// How many times as many samples would put the bound outside the interval. 1 if
// it is so already, and infinity if no likely number would.
double TimesToSettle(const Estimate& estimate, double bound);

// Sums over samples, by group.
class Tally {
 public:
  using Sums = std::vector<double>;

  // Lists of different lengths add as if they went on with zeros.
  void Add(size_t sample, const Sums& sums);
  void Merge(const Tally& other);

  // 0 past the end.
  double Total(size_t place) const;
  // Of a function of the totals.
  Estimate Of(const std::function<double(const Sums&)>& figure,
              Interval limits) const;
  // Of one total over another.
  Estimate Ratio(size_t above, size_t below, Interval limits) const;
  // The same for a share of trials, which may come several to a sample.
  Estimate Share(size_t hits, size_t trials) const;
  // The same for a mean that is never negative and has a long tail.
  Estimate SkewedRatio(size_t above, size_t below, double most) const;

 private:
  Sums TotalWithout(std::optional<size_t> group) const;

  std::map<size_t, Sums> groups_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_METRICS_INTERVAL_H_
