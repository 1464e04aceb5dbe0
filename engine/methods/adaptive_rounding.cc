// For one block of inputs, let H = Z'Z + damping = L L', and let E be the error
// of the outputs so far. With y = L^-1 Z'E and d = V - W, the aim is a small
// |L'd - y|. Row k of L'd holds only d_k and later ones, so from the last input
// to the first each d_k is solved for, and rounded, with the others known.
#include "engine/methods/adaptive_rounding.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/encoding/encoding.h"
#include "engine/encoding/float8.h"
#include "engine/graph/tensor_cast.h"
#include "engine/methods/cholesky.h"

namespace quantd {
namespace {

// Outputs are independent, and are shared out to threads in pieces of at
// most this size.
constexpr int64_t kOutputsAtOnce = 128;
// Inputs whose effect on the others is applied as one matrix product.
constexpr int64_t kPanel = 16;
constexpr int64_t kGramPanel = 256;
constexpr int64_t kCholeskyPanel = 32;
constexpr double kLeastDamping = 0.01;

class Buffer {
 public:
  Buffer(int64_t rows, int64_t columns)
      : elements_(rows * columns),
        matrix_{elements_.data(), rows, columns, columns} {}
  Buffer(Buffer&&) = default;
  Buffer& operator=(Buffer&&) = default;

  const Matrix& operator*() const { return matrix_; }
  const Matrix* operator->() const { return &matrix_; }

 private:
  std::vector<float> elements_;
  Matrix matrix_;
};

// L for some inputs, taken in `order`: the strongest come last, and so are
// rounded while the most others can still make up for them.
struct Factor {
  std::vector<int64_t> order;
  std::optional<Cholesky> cholesky;  // Unless the inputs were not finite.
};

// Reads the lower triangle of Z'Z. The fewer rows there were for the depth of
// the whole sum, the less their correlations are trusted.
Factor Factorize(const Matrix& gram, double depth_by_rows) {
  const int64_t size = gram.columns;
  Factor factor{std::vector<int64_t>(size)};
  std::iota(factor.order.begin(), factor.order.end(), 0);
  std::ranges::stable_sort(factor.order, {},
                           [&](int64_t i) { return gram.row(i)[i]; });
  double trace = 0;
  for (int64_t i = 0; i < size; ++i) trace += gram.row(i)[i];
  const auto floor =
      static_cast<float>(std::max(kLeastDamping * trace / size, 1e-30));
  const auto distrust = static_cast<float>(std::pow(depth_by_rows, 1.5));
  Tensor damped = Tensor::Zeros({size, size});
  for (int64_t i = 0; i < size; ++i) {
    float* row = RowsOf(damped).row(i);
    for (int64_t j = 0; j <= i; ++j) {
      const auto [low, high] = std::minmax(factor.order[i], factor.order[j]);
      row[j] = gram.row(high)[low];
    }
    row[i] = (row[i] * (1 + distrust)) + floor;
  }
  if (auto found =
          Cholesky::Of(std::move(damped), kCholeskyPanel, SampleRunner(1));
      found.ok()) {
    factor.cholesky = *std::move(found);
  }
  return factor;
}

void SubtractScaled(float factor, const float* from, float* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] -= factor * from[i];
}

// As std::clamp, in a form that vectorizes.
float Within(float value, float limit) {
  const float raised = value < -limit ? -limit : value;
  return raised > limit ? limit : raised;
}

// Some outputs of one group.
class Rounder {
 public:
  Rounder(const Linear& linear, const Encoding& grid,
          std::span<const float> multipliers, int64_t first_output,
          int64_t outputs, float* result)
      : linear_(linear),
        grid_(grid),
        multipliers_(multipliers),
        first_output_(first_output),
        outputs_(outputs),
        result_(result),
        scales_(grid.ShapeOfScales(linear.weights->shape())) {}

  void Run(const Matrix& inputs, const Matrix& errors,
           std::span<const Factor> factors) {
    const Buffer weights(linear_.depth(), outputs_);
    const float* exact = linear_.weights->values<float>().data();
    ForEachWeight(*weights,
                  [&](float& weight, int64_t place) { weight = exact[place]; });
    const Buffer residual(inputs.rows, outputs_);
    AddRoughProduct(errors, *weights, *residual);
    int64_t first = 0;
    for (const Factor& factor : factors) {
      const int64_t size = std::ssize(factor.order);
      const Buffer changes(size, outputs_);
      AddRoughTransposedProduct(inputs.Columns(first, size), *residual,
                                *changes);
      RoundBlock(factor, first, weights->Rows(first, size), *changes);
      if (first + size < linear_.depth()) {
        AddRoughProduct(inputs.Columns(first, size), *changes, *residual);
      }
      first += size;
    }
    ForEachWeight(*weights, [&](float weight, int64_t place) {
      result_[place] = weight;
    });
  }

 private:
  // Visits [depth, outputs] with each one's place in the layer's tensor, a few
  // inputs at a time, which keeps both in the cache.
  template <typename Visitor>
  void ForEachWeight(const Matrix& weights, Visitor visit) const {
    std::array<int64_t, kPanel> offsets{};
    for (int64_t first = 0; first < weights.rows; first += kPanel) {
      const int64_t count = std::min(kPanel, weights.rows - first);
      for (int64_t k = 0; k < count; ++k) offsets[k] = Offset(first + k);
      for (int64_t o = 0; o < outputs_; ++o) {
        for (int64_t k = 0; k < count; ++k) {
          visit(weights.row(first + k)[o],
                offsets[k] + (o * linear_.output_stride));
        }
      }
    }
  }

  // Of the first output's weight for input k.
  int64_t Offset(int64_t k) const {
    return linear_.Offset(first_output_, k / linear_.taps) + (k % linear_.taps);
  }

  float Scale(int64_t k, int64_t o) const {
    int64_t index = grid_.axis ? first_output_ + o : 0;
    if (grid_.block_size > 0) {
      const int64_t block = k / grid_.block_size;
      index = grid_.axis == 0 ? (index * scales_[1]) + block
                              : (block * scales_[1]) + index;
    }
    if (multipliers_.empty()) return grid_.scales[index];
    return grid_.scales[index] *
           multipliers_[(Offset(k) + (o * linear_.output_stride)) /
                        kMultipliedBlock];
  }

  // `changes` comes as Z'E and leaves as -d. The weights are rounded in place.
  void RoundBlock(const Factor& factor, int64_t first_input,
                  const Matrix& weights, const Matrix& changes) {
    const int64_t size = changes.rows;
    const Matrix lower = factor.cholesky->lower();
    const Buffer sorted(size, outputs_);
    const Matrix& y = *sorted;  // Its rows turn into d, from the last.
    for (int64_t k = 0; k < size; ++k) {
      std::copy_n(changes.row(factor.order[k]), outputs_, y.row(k));
    }
    factor.cholesky->Solve(y);
    std::vector<float> scales(outputs_);
    const bool is_float8 = grid_.IsFloat8();
    const auto limit =
        static_cast<float>(multipliers_.empty() ? grid_.Limit() : kCodeLimit);
    for (int64_t end = size; end > 0; end -= kPanel) {
      const int64_t start = std::max<int64_t>(0, end - kPanel);
      AddTransposedProduct(
          -1, lower.Rows(end, size - end).Columns(start, end - start),
          y.Rows(end, size - end), y.Rows(start, end - start));
      for (int64_t k = end - 1; k >= start; --k) {
        for (int64_t j = k + 1; j < end; ++j) {
          SubtractScaled(lower.row(j)[k], y.row(j), y.row(k), outputs_);
        }
        const int64_t input = factor.order[k];
        if (k == size - 1 || grid_.block_size > 0 || !multipliers_.empty()) {
          for (int64_t o = 0; o < outputs_; ++o) {
            scales[o] = Scale(first_input + input, o);
          }
        }
        float* const row = weights.row(input);
        float* const change = y.row(k);
        float* const undone = changes.row(input);
        const float pivot = lower.row(k)[k];
#pragma omp simd
        for (int64_t o = 0; o < outputs_; ++o) {
          const float scale = scales[o];
          const float ideal = row[o] + (change[o] / pivot);
          const float rounded =
              scale * (is_float8
                           ? RoundToFloat8(ideal / scale)
                           : RoundSmallToEven(Within(ideal / scale, limit)));
          // Others cannot make up for a weight that would have to go far past
          // the grid's end, and trying would ruin them.
          const float excess = ideal - Within(ideal, scale * (limit + 1));
          change[o] = rounded - row[o] + excess;
          undone[o] = -change[o];
          row[o] = rounded;
        }
      }
    }
  }

  const Linear& linear_;
  const Encoding& grid_;
  const std::span<const float> multipliers_;
  const int64_t first_output_;
  const int64_t outputs_;
  float* const result_;
  const Shape scales_;
};

int64_t PiecesIn(int64_t total, int64_t size) {
  return (total + size - 1) / size;
}

}  // namespace

absl::StatusOr<std::optional<Tensor>> RoundAdaptively(
    const Linear& linear, const Encoding& grid, const Matrix& inputs,
    const Matrix& errors, int64_t block, const SampleRunner& runner) {
  const int64_t depth = linear.depth();
  const int64_t blocks = PiecesIn(depth, block);
  std::vector<Matrix> columns;  // Of each block.
  std::vector<Tensor> grams;
  std::vector<std::pair<size_t, int64_t>> panels;
  for (int64_t i = 0; i < linear.groups * blocks; ++i) {
    const int64_t first = i % blocks * block;
    const int64_t size = std::min(block, depth - first);
    columns.push_back(inputs.Columns((i / blocks * depth) + first, size));
    grams.push_back(Tensor::Zeros({size, size}));
    for (int64_t end = size; end > 0; end -= kGramPanel) {
      panels.emplace_back(i, end);
    }
  }
  RETURN_IF_ERROR(runner.ForEachIndex(panels.size(), [&](size_t task) {
    const auto [i, end] = panels[task];
    const int64_t size = std::min(kGramPanel, end);
    AddRoughTransposedProduct(
        columns[i].Columns(end - size, size), columns[i].Columns(0, end),
        RowsOf(grams[i]).Rows(end - size, size).Columns(0, end));
    return absl::OkStatus();
  }));
  std::vector<Factor> factors(grams.size());
  RETURN_IF_ERROR(runner.ForEachIndex(factors.size(), [&](size_t i) {
    factors[i] = Factorize(RowsOf(std::exchange(grams[i], {})),
                           1.0 * depth / inputs.rows);
    return absl::OkStatus();
  }));
  if (!std::ranges::all_of(factors, [](const Factor& factor) {
        return factor.cholesky.has_value();
      })) {
    return std::nullopt;
  }

  Tensor result = Tensor::Allocate(DType::kFloat32, linear.weights->shape());
  const std::vector<float> multipliers = grid.Multipliers(*linear.weights);
  const int64_t outputs = linear.outputs / linear.groups;
  const int64_t piece =
      std::clamp(outputs / 2, kOutputsAtOnce / 4, kOutputsAtOnce);
  const int64_t pieces = PiecesIn(outputs, piece);
  RETURN_IF_ERROR(runner.ForEachIndex(linear.groups * pieces, [&](size_t task) {
    const int64_t group = static_cast<int64_t>(task) / pieces;
    const int64_t first = static_cast<int64_t>(task) % pieces * piece;
    Rounder(linear, grid, multipliers, (group * outputs) + first,
            std::min(piece, outputs - first),
            result.mutable_values<float>().data())
        .Run(inputs.Columns(group * depth, depth),
             errors.Columns(group * depth, depth),
             std::span(factors).subspan(group * blocks, blocks));
    return absl::OkStatus();
  }));
  if (!AllFinite(result)) return std::nullopt;
  return result;
}

}  // namespace quantd
