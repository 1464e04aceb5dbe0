#include "engine/metrics/interval.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace quantd {
namespace {

constexpr double kZ = 1.959964;
constexpr double kMostTimes = 1e6;
constexpr double kTimesToSeeSpread = 8;

// Student's t at 97.5%: from a table, and past it by Fisher's expansion.
double StudentT(double freedom) {
  constexpr std::array kFew = {12.706, 4.303, 3.182, 2.776, 2.571};
  if (freedom < kFew.size() + 1) {
    return kFew[static_cast<size_t>(std::max(freedom, 1.0)) - 1];
  }
  return kZ + (2.372 / freedom) + (2.823 / freedom / freedom) +
         (2.556 / freedom / freedom / freedom);
}

// Where `is_past` starts to hold, on the way from `from` to `to`.
double Bisect(double from, double to,
              const std::function<bool(double)>& is_past) {
  for (int step = 0; step < 60; ++step) {
    const double middle = (from + to) / 2;
    (is_past(middle) ? to : from) = middle;
  }
  return to;
}

void AddTo(Tally::Sums& total, const Tally::Sums& more) {
  total.resize(std::max(total.size(), more.size()));
  for (size_t i = 0; i < more.size(); ++i) total[i] += more[i];
}

}  // namespace

Estimate Exactly(double value) {
  return {value, 0, [value](double) { return Interval{value, value}; }};
}

Estimate Jackknife(std::span<const size_t> groups,
                   const std::function<double(std::optional<size_t>)>& figure,
                   Interval limits) {
  const double value = figure(std::nullopt);
  std::vector<double> others;
  for (const size_t group : groups) {
    const double other = groups.size() > 1 ? figure(group) : NAN;
    if (std::isfinite(other)) others.push_back(other);
  }
  const auto count = static_cast<double>(others.size());
  if (count < 2) {
    // Nothing is known of the spread until there are several samples.
    return {value, 0, [=](double times) {
              return times < kTimesToSeeSpread ? limits
                                               : Interval{value, value};
            }};
  }
  const double mean = std::reduce(others.begin(), others.end()) / count;
  double squares = 0;
  for (const double other : others) squares += (other - mean) * (other - mean);
  const double error = std::sqrt(squares * (count - 1) / count);
  return {value, error, [=](double times) {
            const double half =
                StudentT((count * times) - 1) * error / std::sqrt(times);
            return Interval{std::max(value - half, limits.low),
                            std::min(value + half, limits.high)};
          }};
}

Interval ShareInterval(double share, double count) {
  const double weight = kZ * kZ / count;
  const double centre = share + (weight / 2);
  const double half =
      std::sqrt(weight * ((share * (1 - share)) + (weight / 4)));
  return {std::clamp((centre - half) / (1 + weight), 0.0, share),
          std::clamp((centre + half) / (1 + weight), share, 1.0)};
}

Interval DropInterval(double lost, double gained, double count) {
  const auto is_refuted = [&](double drop) {
    // The likeliest share of gains, if that were the true drop.
    const double linear =
        (((2 * count) - lost + gained) * drop) - lost - gained;
    const double gains =
        (std::sqrt(std::max(0.0, (linear * linear) + (8 * count * gained *
                                                      drop * (1 - drop)))) -
         linear) /
        (4 * count);
    return std::pow(lost - gained - (count * drop), 2) >
           kZ * kZ * count * ((2 * gains) + (drop * (1 - drop)));
  };
  const double drop = (lost - gained) / count;
  return {Bisect(drop, -1, is_refuted), Bisect(drop, 1, is_refuted)};
}

Estimate AtLeastAsWide(Estimate estimate,
                       std::function<Interval(double times)> other) {
  estimate.interval = [own = std::move(estimate.interval),
                       other = std::move(other),
                       has_spread = estimate.error > 0](double times) {
    const Interval second = other(times);
    const Interval first = has_spread ? own(times) : second;
    return Interval{std::min(first.low, second.low),
                    std::max(first.high, second.high)};
  };
  return estimate;
}

double TimesToSettle(const Estimate& estimate, double bound) {
  const auto is_settled = [&](double times) {
    const Interval interval = estimate.interval(times);
    return !interval.Holds(bound) || interval.low == interval.high;
  };
  if (is_settled(1)) return 1;
  return is_settled(kMostTimes) ? Bisect(1, kMostTimes, is_settled)
                                : std::numeric_limits<double>::infinity();
}

void Tally::Add(size_t sample, const Sums& sums) {
  AddTo(groups_[sample % kSampleGroups], sums);
}

void Tally::Merge(const Tally& other) {
  for (const auto& [group, sums] : other.groups_) Add(group, sums);
}

double Tally::Total(size_t place) const {
  const Sums total = TotalWithout(std::nullopt);
  return place < total.size() ? total[place] : 0;
}

Estimate Tally::Of(const std::function<double(const Sums&)>& figure,
                   Interval limits) const {
  std::vector<size_t> groups;
  groups.reserve(groups_.size());
  for (const auto& [group, sums] : groups_) groups.push_back(group);
  return Jackknife(
      groups,
      [&](std::optional<size_t> group) { return figure(TotalWithout(group)); },
      limits);
}

Estimate Tally::Ratio(size_t above, size_t below, Interval limits) const {
  return Of([=](const Sums& sums) { return sums[above] / sums[below]; },
            limits);
}

Estimate Tally::Share(size_t hits, size_t trials) const {
  const Estimate share = Ratio(hits, trials, {0, 1});
  const auto wilson = [value = share.value,
                       count = Total(trials)](double times) {
    return ShareInterval(value, count * times);
  };
  if (std::ranges::all_of(groups_, [&](const auto& group) {
        return group.second[trials] <= 1;
      })) {
    return {share.value, share.error, wilson};
  }
  return AtLeastAsWide(share, wilson);
}

// The interval is even on a logarithmic scale.
Estimate Tally::SkewedRatio(size_t above, size_t below, double most) const {
  Estimate mean = Ratio(above, below, {0, std::numeric_limits<double>::max()});
  mean.value = std::min(mean.value, most);
  mean.interval = [even = mean.interval, value = mean.value,
                   most](double times) {
    const double half = even(times).high - value;
    if (value <= 0) return Interval{0, std::min(half, most)};
    const double factor = std::exp(half / value);
    return Interval{value / factor, std::min(value * factor, most)};
  };
  return mean;
}

Tally::Sums Tally::TotalWithout(std::optional<size_t> group) const {
  Sums total;
  for (const auto& [number, sums] : groups_) {
    AddTo(total, number == group ? Sums(sums.size()) : sums);
  }
  return total;
}

}  // namespace quantd
