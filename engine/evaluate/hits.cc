#include "engine/evaluate/hits.h"

#include <vector>

#include "engine/runtime/difference.h"

namespace quantd {

Hits& Hits::operator+=(const Hits& other) {
  labels += other.labels;
  by_original += other.by_original;
  by_delivered += other.by_delivered;
  out_of_range += other.out_of_range;
  return *this;
}

Hits CountHits(std::span<const int64_t> labels,
               std::span<const Tensor> expected,
               std::span<const Tensor> actual) {
  if (labels.empty() || expected.size() != 1 || actual.size() != 1) return {};
  const std::vector<int64_t> before = TopClasses(expected[0]);
  const std::vector<int64_t> after = TopClasses(actual[0]);
  if (before.size() != labels.size() || after.size() != labels.size()) {
    return {};
  }
  Hits hits{std::ssize(labels)};
  for (size_t i = 0; i < labels.size(); ++i) {
    hits.by_original += before[i] == labels[i] ? 1 : 0;
    hits.by_delivered += after[i] == labels[i] ? 1 : 0;
    hits.out_of_range +=
        labels[i] < 0 || labels[i] >= ClassCount(expected[0]) ? 1 : 0;
  }
  return hits;
}

}  // namespace quantd
