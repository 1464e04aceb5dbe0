#include "engine/evaluate/output_tally.h"

#include <algorithm>
#include <cmath>

#include "engine/graph/tensor_cast.h"
#include "engine/invalid.h"

namespace quantd {
namespace {

// Where the scores are largest along `axis`, for each index of the other axes.
std::vector<int64_t> TopClasses(const Tensor& scores, int axis) {
  const Tensor numbers = *Cast(scores, DType::kFloat32);
  const AxisView view(scores.shape(), axis);
  std::vector<int64_t> picked(view.outer * view.inner);
  for (int64_t row = 0; row < std::ssize(picked); ++row) {
    const float* first = numbers.values<float>().data() +
                         (row / view.inner * view.length * view.inner) +
                         (row % view.inner);
    for (int64_t c = 1; c < view.length; ++c) {
      if (first[c * view.inner] > first[picked[row] * view.inner])
        picked[row] = c;
    }
  }
  return picked;
}

Hits CountHits(const Tensor& expected, const Tensor& actual,
               std::span<const int64_t> labels, const ClassAxis& class_axis) {
  const std::optional<int> axis = class_axis.In(expected.shape());
  if (!axis || !IsMeasurement(expected.type()) || !IsMeasurement(actual.type()))
    return {};
  const std::vector<int64_t> before = TopClasses(expected, *axis);
  const std::vector<int64_t> after = actual.rank() == expected.rank()
                                         ? TopClasses(actual, *axis)
                                         : std::vector<int64_t>();
  Hits hits{.rows = std::ssize(before), .classes = expected.shape()[*axis]};
  for (size_t row = 0; row < std::min(before.size(), after.size()); ++row) {
    hits.agreeing_rows += before[row] == after[row] ? 1 : 0;
  }
  if (before.size() != labels.size() || after.size() != labels.size())
    return hits;
  for (size_t row = 0; row < labels.size(); ++row) {
    hits.labels += labels[row] >= 0 ? 1 : 0;
    hits.by_original += before[row] == labels[row] ? 1 : 0;
    hits.by_delivered += after[row] == labels[row] ? 1 : 0;
    hits.out_of_range += labels[row] >= hits.classes ? 1 : 0;
  }
  return hits;
}

}  // namespace

Hits& Hits::operator+=(const Hits& other) {
  rows += other.rows;
  agreeing_rows += other.agreeing_rows;
  classes = std::max(classes, other.classes);
  labels += other.labels;
  by_original += other.by_original;
  by_delivered += other.by_delivered;
  out_of_range += other.out_of_range;
  return *this;
}

bool Hits::IsChance() const {
  const double guessed =
      static_cast<double>(labels) / std::max<int64_t>(1, classes);
  return by_original <=
         guessed + (2 * std::sqrt(guessed *
                                  (1 - (1.0 / std::max<int64_t>(1, classes)))));
}

OutputTally OutputTally::Of(std::span<const Tensor> expected,
                            std::span<const Tensor> actual,
                            std::span<const int64_t> labels,
                            const ClassAxis& class_axis) {
  OutputTally tally{Compare(expected, actual)};
  tally.squared_noise = tally.difference.noise * tally.difference.noise;
  tally.hits.rows = tally.difference.exact;
  tally.hits.agreeing_rows =
      tally.difference.exact - tally.difference.mismatches;
  for (size_t i = 0; i < std::min(expected.size(), actual.size()); ++i) {
    tally.hits +=
        CountHits(expected[i], actual[i],
                  expected.size() == 1 ? labels : labels.first(0), class_axis);
  }
  return tally;
}

OutputTally& OutputTally::operator+=(const OutputTally& other) {
  difference += other.difference;
  squared_noise += other.squared_noise;
  hits += other.hits;
  return *this;
}

size_t LabelledOutput(std::span<const OutputTally> tallies) {
  return std::ranges::max_element(tallies, {},
                                  [](const OutputTally& tally) {
                                    return std::pair(tally.hits.by_original,
                                                     tally.hits.labels);
                                  }) -
         tallies.begin();
}

absl::StatusOr<std::optional<Drop>> DropOf(
    std::span<const OutputTally> tallies) {
  const Hits& labelled = tallies[LabelledOutput(tallies)].hits;
  if (labelled.out_of_range > 0) {
    return Invalid(
        labelled.out_of_range, " labels are not among the model's ",
        labelled.classes,
        " classes, so max_drop cannot be measured. Labels count from 0");
  }
  if (!labelled.IsChance()) {
    return Drop{100.0 * (labelled.by_original - labelled.by_delivered) /
                    labelled.labels,
                /*by_labels=*/true};
  }
  std::optional<Drop> drop;
  for (const OutputTally& tally : tallies) {
    if (tally.hits.rows == 0) continue;
    drop = Drop{
        std::max(drop.value_or(Drop()).points,
                 100 - (100.0 * tally.hits.agreeing_rows / tally.hits.rows))};
  }
  return drop;
}

}  // namespace quantd
