#include "engine/metrics/comparison.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/graph/tensor_cast.h"
#include "engine/metrics/difference.h"
#include "engine/metrics/rows.h"

namespace quantd {
namespace {

constexpr float kMaskedValue = -1e9;
// Matching takes time quadratic in the rows.
constexpr int64_t kMaxMatchedRows = 2048;

// An output's two tensors, as [batch, rows, the rest].
struct RowPair {
  const Tensor* expected;
  Tensor* actual;
  int axis;
};

// Adds how far each expected row is from each actual one. Every column counts
// the same, or coordinates would drown scores.
void AddDistances(const RowPair& pair, int64_t image,
                  std::vector<float>& distances) {
  const AxisView view(pair.expected->shape(), pair.axis);
  const int64_t others = pair.actual->shape()[pair.axis];
  const Rows wanted(*pair.expected, std::nullopt);
  const Rows got(*pair.actual, std::nullopt);
  for (int64_t column = 0; column < view.inner && wanted.size() > 0; ++column) {
    const auto values_of = [&](const Rows& rows, int64_t count) {
      std::vector<float> values(count);
      for (int64_t row = 0; row < count; ++row) {
        values[row] = rows[(((image * count) + row) * view.inner) + column][0];
      }
      return values;
    };
    const std::vector<float> left = values_of(wanted, view.length);
    const std::vector<float> right = values_of(got, others);
    const auto [low, high] = std::ranges::minmax(left);
    for (size_t i = 0; i < distances.size() && high > low; ++i) {
      const float distance =
          std::abs(left[i / others] - right[i % others]) / (high - low);
      distances[i] += distance < 1 ? distance : 1;
    }
  }
}

// The actual rows in the order of the expected ones, the closest pairs first.
// -1 stands for a row that is missing, and those left over come last.
std::vector<int64_t> Match(const std::vector<float>& distances, int64_t rows,
                           int64_t others) {
  std::vector<int32_t> pairs(distances.size());
  std::iota(pairs.begin(), pairs.end(), 0);
  std::ranges::stable_sort(pairs, {},
                           [&](int32_t pair) { return distances[pair]; });
  std::vector<int64_t> order(rows, -1);
  std::vector<bool> taken(others);
  for (const int32_t pair : pairs) {
    if (order[pair / others] >= 0 || taken[pair % others]) continue;
    order[pair / others] = pair % others;
    taken[pair % others] = true;
  }
  for (int64_t row = 0; row < others; ++row) {
    if (!taken[row]) order.push_back(row);
  }
  return order;
}

// Indices alone do not show that a tie was near, so they may move only a
// little. Else any order of a whole sort would pass.
void ForbidLongMoves(int64_t others, std::vector<float>& distances) {
  for (int64_t pair = 0; pair < std::ssize(distances); ++pair) {
    if (std::abs((pair / others) - (pair % others)) > 1 + (others / 4)) {
      distances[pair] = std::numeric_limits<float>::max();
    }
  }
}

// The pairs must agree in their numbers of images and of rows.
void MatchRows(std::span<const RowPair> pairs) {
  const AxisView view(pairs[0].expected->shape(), pairs[0].axis);
  const int64_t others = pairs[0].actual->shape()[pairs[0].axis];
  if (std::max(view.length, others) > kMaxMatchedRows) return;
  const bool has_values = std::ranges::any_of(pairs, [](const RowPair& pair) {
    return IsMeasurement(pair.expected->type());
  });
  // Among many single numbers, even a wrong one has a close match.
  if (has_values && pairs.size() == 1 && view.inner == 1) return;
  std::vector<std::string> ordered(pairs.size());
  for (int64_t image = 0; image < view.outer; ++image) {
    std::vector<float> distances(view.length * others);
    for (const RowPair& pair : pairs) AddDistances(pair, image, distances);
    if (!has_values) ForbidLongMoves(others, distances);
    for (const int64_t row : Match(distances, view.length, others)) {
      for (size_t i = 0; i < pairs.size(); ++i) {
        const std::string_view bytes = pairs[i].actual->bytes();
        const size_t size = bytes.size() / view.outer / others;
        ordered[i] += row < 0 ? std::string(size, '\0')
                              : std::string(bytes.substr(
                                    ((image * others) + row) * size, size));
      }
    }
  }
  for (size_t i = 0; i < pairs.size(); ++i) {
    Tensor& tensor = *pairs[i].actual;
    Shape shape = tensor.shape();
    shape[pairs[i].axis] = std::max(view.length, others);
    tensor = Tensor(tensor.type(), std::move(shape),
                    SharedBytes(std::move(ordered[i])));
  }
}

std::optional<RowPair> AsRows(const Tensor& expected, Tensor& actual,
                              int64_t batch) {
  if (expected.rank() == 0 || expected.rank() != actual.rank() ||
      expected.size() == 0 || actual.size() == 0 ||
      BitWidth(expected.type()) < 8 || expected.type() != actual.type()) {
    return std::nullopt;
  }
  const bool has_batch = expected.rank() > 1 && expected.shape()[0] == batch &&
                         actual.shape()[0] == batch;
  const RowPair pair{&expected, &actual, has_batch ? 1 : 0};
  if (AxisView(expected.shape(), pair.axis).inner !=
      AxisView(actual.shape(), pair.axis).inner) {
    return std::nullopt;
  }
  return pair;
}

// Empty if there is none, or the mask is not of ones and zeros. A mask that
// also covers a cache ends with the tensor's positions.
std::vector<bool> PaddingOf(const Criteria& criteria,
                            std::span<const Value> inputs, const Shape& shape) {
  const Tensor& mask = inputs[criteria.mask_input->place].tensor;
  const bool has_cache =
      shape.size() == 3 &&
      std::ranges::any_of(criteria.outputs, &OutputLayout::is_state);
  const Rows rows = Rows::AlongLastAxis(mask);
  if (mask.rank() != 2 || shape.size() < 2 || shape[0] != rows.size() ||
      shape[1] > rows.width() || (shape[1] < rows.width() && !has_cache) ||
      !AreShares(rows.values()) || !AreWhole(rows.values())) {
    return {};
  }
  std::vector<bool> padding;
  for (int64_t row = 0; row < rows.size(); ++row) {
    const std::span<const float> flags = rows[row].last(shape[1]);
    // Leaving out the wrong positions would leave nothing checked.
    if (std::ranges::count(flags, 1) == 0 ||
        (flags[0] == 0 && !criteria.mask_input->is_sure)) {
      return {};
    }
    for (const float flag : flags) padding.push_back(flag == 0);
  }
  return std::ranges::count(padding, true) > 0 ? padding : std::vector<bool>();
}

Tensor Masked(const Tensor& tensor, const std::vector<bool>& padding) {
  std::vector<float> values = Cast(tensor, DType::kFloat32)->ToVector<float>();
  const size_t width = values.size() / padding.size();
  for (size_t position = 0; position < padding.size(); ++position) {
    if (!padding[position]) continue;
    std::fill_n(values.data() + (position * width), width, kMaskedValue);
  }
  return Tensor::Of(tensor.shape(), values);
}

}  // namespace

void Comparison::Align(const Criteria& criteria) {
  const int64_t batch =
      inputs.empty() || inputs[0].tensor.rank() == 0 ? 1 : inputs[0].shape()[0];
  // Outputs with equal counts of rows tell of the same objects.
  std::map<std::array<int64_t, 3>, std::vector<RowPair>> lists;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (expected[i].size() != 1 || actual[i].size() != 1) continue;
    Tensor& wanted = expected[i][0];
    Tensor& got = actual[i][0];
    if (criteria.outputs[i].is_ordered) {
      // For max_drop, a classifier's answers that swap are changed answers.
      if (criteria.options.has_max_drop() && !criteria.task.detector) continue;
      if (const std::optional<RowPair> pair = AsRows(wanted, got, batch)) {
        const AxisView view(wanted.shape(), pair->axis);
        lists[{view.outer, view.length, got.shape()[pair->axis]}].push_back(
            *pair);
      }
    } else if (criteria.mask_input && criteria.outputs[i].has_positions &&
               !criteria.outputs[i].is_state && IsFloat(wanted.type()) &&
               IsFloat(got.type()) && wanted.shape() == got.shape() &&
               wanted.size() > 0) {
      std::vector<bool> padded = PaddingOf(criteria, inputs, wanted.shape());
      if (padded.empty()) continue;
      wanted = Masked(wanted, padded);
      got = Masked(got, padded);
      // In a matrix, the positions may be the classes of one row.
      if (wanted.rank() > 2 || criteria.task.kind == v1::TASK_RANKING) {
        padding[i] = std::move(padded);
      }
    }
  }
  for (const auto& [counts, pairs] : lists) MatchRows(pairs);
}

bool Comparison::IsPadding(size_t output, int64_t row, int64_t rows) const {
  const auto found = padding.find(output);
  return found != padding.end() && rows % found->second.size() == 0 &&
         found->second[row / (rows / found->second.size())];
}

}  // namespace quantd
