#ifndef QUANTD_ENGINE_METRICS_ROWS_H_
#define QUANTD_ENGINE_METRICS_ROWS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/graph/tensor.h"

namespace quantd {

// A tensor's numbers as rows along one axis, such as the class scores of each
// sample, token or pixel.
class Rows {
 public:
  // Without an axis, each element is a row. Strings give no rows, nor does a
  // tensor that lacks the axis.
  Rows(const Tensor& tensor, std::optional<int> axis);
  static Rows AlongLastAxis(const Tensor& tensor);

  int64_t size() const { return width_ == 0 ? 0 : numbers_.size() / width_; }
  int64_t width() const { return width_; }
  std::span<const float> operator[](int64_t row) const {
    return values().subspan(row * width_, width_);
  }
  std::span<const float> values() const { return numbers_.values<float>(); }
  std::vector<float> Column(int64_t column) const;

 private:
  Tensor numbers_ = Tensor::Allocate(DType::kFloat32, {0});
  int64_t width_ = 0;
};

// How a row of class scores is to be read.
enum class Scale {
  kLogits,
  kProbabilities,  // They sum to 1.
  kIndependent,    // Each is the probability of its own class.
  kClassNumbers,   // Each is no score, but the answer.
};
Scale ScaleOf(std::span<const Rows> samples);

// A single score stands for two classes. A row with a NaN has the class -1.
int64_t TopClass(std::span<const float> scores, Scale scale);
// For kIndependent, those of each class and of its absence, in turns.
std::vector<double> LogProbabilities(std::span<const float> scores,
                                     Scale scale);

bool AreShares(std::span<const float> values);  // From 0 to 1.
bool AreWhole(std::span<const float> values);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METRICS_ROWS_H_
