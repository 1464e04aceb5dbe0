#include "engine/metrics/rows.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "engine/graph/tensor_cast.h"

namespace quantd {
namespace {

// A probability that was rounded to 0 is not infinitely wrong.
constexpr double kLeastProbability = 1e-9;

double Log(double probability) {
  return std::log(std::max(probability, kLeastProbability));
}

}  // namespace

Rows::Rows(const Tensor& tensor, std::optional<int> axis) {
  if (axis >= tensor.rank()) return;
  const std::optional<Tensor> numbers = Cast(tensor, DType::kFloat32);
  if (!numbers) return;
  const AxisView view(tensor.shape(), axis);
  numbers_ = *numbers;
  width_ = view.length;
  if (view.inner == 1 || view.length == 1) return;
  numbers_ = Tensor::Allocate(DType::kFloat32, {tensor.size()});
  const float* from = numbers->values<float>().data();
  for (int64_t outer = 0; outer < view.outer; ++outer) {
    float* to =
        numbers_.mutable_values<float>().data() + (outer * width_ * view.inner);
    for (int64_t column = 0; column < width_; ++column) {
      for (int64_t row = 0; row < view.inner; ++row) {
        to[(row * width_) + column] = *from++;
      }
    }
  }
}

Rows Rows::AlongLastAxis(const Tensor& tensor) {
  return {tensor,
          tensor.rank() > 0 ? std::optional(tensor.rank() - 1) : std::nullopt};
}

std::vector<float> Rows::Column(int64_t column) const {
  std::vector<float> values(size());
  for (int64_t row = 0; row < size(); ++row) values[row] = (*this)[row][column];
  return values;
}

Scale ScaleOf(std::span<const Rows> samples) {
  bool sum_to_one = true;
  for (const Rows& rows : samples) {
    for (int64_t row = 0; row < rows.size(); ++row) {
      const double sum = std::reduce(rows[row].begin(), rows[row].end(), 0.0);
      if (std::isnan(sum)) continue;
      if (!AreShares(rows[row])) return Scale::kLogits;
      sum_to_one &= rows.width() > 1 && std::abs(sum - 1) < 0.01;
    }
  }
  return sum_to_one ? Scale::kProbabilities : Scale::kIndependent;
}

int64_t TopClass(std::span<const float> scores, Scale scale) {
  if (std::ranges::any_of(scores, [](float x) { return std::isnan(x); })) {
    return -1;
  }
  if (scale == Scale::kClassNumbers) {
    return std::lround(std::clamp(scores[0], -1.0F, 1e9F));
  }
  if (scores.size() > 1) {
    return std::ranges::max_element(scores) - scores.begin();
  }
  return scores[0] > (scale == Scale::kLogits ? 0 : 0.5) ? 1 : 0;
}

std::vector<double> LogProbabilities(std::span<const float> scores,
                                     Scale scale) {
  std::vector<double> logs;
  logs.reserve(scores.size() + 1);
  if (scores.size() == 1 && scale == Scale::kLogits) logs.push_back(0);
  for (const double score : scores) {
    logs.push_back(scale == Scale::kLogits ? score : Log(score));
    if (scale == Scale::kIndependent) logs.push_back(Log(1 - score));
  }
  if (scale == Scale::kIndependent) return logs;
  const double largest = std::ranges::max(logs);
  double sum = 0;
  for (const double log : logs) sum += std::exp(log - largest);
  const double shift = largest + std::log(sum);
  for (double& log : logs) log -= shift;
  return logs;
}

bool AreShares(std::span<const float> values) {
  return std::ranges::all_of(values,
                             [](float x) { return x >= 0 && x <= 1.0001F; });
}

bool AreWhole(std::span<const float> values) {
  return std::ranges::all_of(values,
                             [](float x) { return x == std::floor(x); });
}

}  // namespace quantd
