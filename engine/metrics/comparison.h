#ifndef QUANTD_ENGINE_METRICS_COMPARISON_H_
#define QUANTD_ENGINE_METRICS_COMPARISON_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/metrics/criteria.h"
#include "engine/runtime/stock_model.h"
#include "engine/runtime/value.h"

namespace quantd {

// One sample's outputs, from the float model and from the one that is judged.
struct Comparison {
  // Lines the two up. Rows that a selection ordered are matched, and padded
  // positions become masked elements, which no metric counts.
  void Align(const Criteria& criteria);
  // Whether one of the `rows` of an output belongs to a padded position.
  bool IsPadding(size_t output, int64_t row, int64_t rows) const;

  Outputs expected;
  Outputs actual;
  std::span<const Value> inputs;
  std::span<const int64_t> labels;
  size_t index = 0;
  std::string name;
  std::map<size_t, std::vector<bool>> padding;  // By output and position.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_METRICS_COMPARISON_H_
