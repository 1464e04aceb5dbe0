#ifndef QUANTD_ENGINE_DATA_VALUE_CHECKS_H_
#define QUANTD_ENGINE_DATA_VALUE_CHECKS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "engine/data/sample_set.h"
#include "engine/graph/graph_index.h"

namespace quantd {

// Refuses NaN and infinities in a sample, but for minus infinity in an additive
// attention mask: an input that is used for nothing but reaching a softmax.
class FiniteCheck {
 public:
  explicit FiniteCheck(const GraphIndex& index);

  absl::Status operator()(const Sample& sample) const;

  // The largest magnitude in each input. 0 for masks and all but floats.
  std::vector<float> Peaks(const Sample& sample) const;

 private:
  struct Input {
    std::string name;
    bool is_mask;
  };
  std::vector<Input> inputs_;
};

// Whether every element of every input is zero.
bool IsAllZero(const Sample& sample);

}  // namespace quantd

#endif  // QUANTD_ENGINE_DATA_VALUE_CHECKS_H_
