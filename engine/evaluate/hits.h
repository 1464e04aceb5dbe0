#ifndef QUANTD_ENGINE_EVALUATE_HITS_H_
#define QUANTD_ENGINE_EVALUATE_HITS_H_

#include <cstdint>
#include <span>

#include "engine/graph/tensor.h"

namespace quantd {

// How one output does as class scores.
struct Hits {
  Hits& operator+=(const Hits& other);

  int64_t labels = 0;  // Those for which the output had one row each.
  int64_t by_original = 0;
  int64_t by_delivered = 0;
  int64_t out_of_range = 0;
};

// All zero unless the output is one tensor with a row for each label.
Hits CountHits(std::span<const int64_t> labels,
               std::span<const Tensor> expected,
               std::span<const Tensor> actual);

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_HITS_H_
