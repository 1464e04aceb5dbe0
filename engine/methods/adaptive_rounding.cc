// For one block of inputs, let H = Z'Z + damping = L L', and let E be the error
// of the outputs so far. With y = L^-1 Z'E and d = V - W, the aim is a small
// |L'd - y|. Row k of L'd holds only d_k and later ones, so from the last input
// to the first each d_k is solved for, and rounded, with the others known.
#include "engine/methods/adaptive_rounding.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/encoding/encoding.h"

namespace quantd {
namespace {

// Outputs are independent, and are shared out to threads in pieces of this
// size.
constexpr int64_t kOutputsAtOnce = 128;
// Inputs whose effect on the others is applied as one matrix product.
constexpr int64_t kPanel = 16;
constexpr double kLeastDamping = 0.01;

using RowMajor =
    Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// For a matrix without gaps between its rows.
Eigen::Map<RowMajor> Mapped(const Matrix& matrix) {
  return {matrix.data, matrix.rows, matrix.columns};
}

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
  Buffer lower{0, 0};
};

// `depth` is that of the whole sum. The fewer rows there are for it, the less
// their correlations are trusted.
Factor Factorize(const Matrix& inputs, int64_t depth) {
  const int64_t size = inputs.columns;
  const Buffer gram(size, size);
  AddTransposedProduct(1, inputs, inputs, *gram);
  Factor factor{std::vector<int64_t>(size), Buffer(size, size)};
  std::iota(factor.order.begin(), factor.order.end(), 0);
  std::ranges::stable_sort(factor.order, {},
                           [&](int64_t i) { return gram->row(i)[i]; });
  const double mean = Mapped(*gram).diagonal().cast<double>().mean();
  const auto floor = static_cast<float>(std::max(kLeastDamping * mean, 1e-30));
  const auto distrust =
      static_cast<float>(std::pow(1.0 * depth / inputs.rows, 1.5));
  RowMajor damped = Mapped(*gram)(factor.order, factor.order);
  damped.diagonal().array() =
      (damped.diagonal().array() * (1 + distrust)) + floor;
  const Eigen::LLT<RowMajor> cholesky(damped);
  Mapped(*factor.lower) = cholesky.matrixL();
  // Weights that are not finite are never used.
  if (cholesky.info() != Eigen::Success) Mapped(*factor.lower).fill(NAN);
  return factor;
}

void SubtractScaled(float factor, const float* from, float* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] -= factor * from[i];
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
    for (int64_t k = 0; k < linear_.depth(); ++k) {
      const float* from = linear_.weights->values<float>().data() + Offset(k);
      for (int64_t o = 0; o < outputs_; ++o) {
        weights->row(k)[o] = from[o * linear_.output_stride];
      }
    }
    const Buffer residual(inputs.rows, outputs_);
    AddProduct(1, errors, *weights, *residual);
    int64_t first = 0;
    for (const Factor& factor : factors) {
      const int64_t size = std::ssize(factor.order);
      const Buffer changes(size, outputs_);
      AddTransposedProduct(1, inputs.Columns(first, size), *residual, *changes);
      RoundBlock(factor, first, weights->Rows(first, size), *changes);
      if (first + size < linear_.depth()) {
        AddProduct(-1, inputs.Columns(first, size), *changes, *residual);
      }
      first += size;
    }
  }

 private:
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

  // `changes` comes as Z'E and leaves as d.
  void RoundBlock(const Factor& factor, int64_t first_input,
                  const Matrix& weights, const Matrix& changes) {
    const int64_t size = changes.rows;
    const Matrix& lower = *factor.lower;
    const Buffer sorted(size, outputs_);
    const Matrix& y = *sorted;  // Its rows turn into d, from the last.
    for (int64_t k = 0; k < size; ++k) {
      std::copy_n(changes.row(factor.order[k]), outputs_, y.row(k));
    }
    Mapped(lower).triangularView<Eigen::Lower>().solveInPlace(Mapped(y));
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
        float* to = result_ + Offset(first_input + input);
        for (int64_t o = 0; o < outputs_; ++o) {
          const float weight = weights.row(input)[o];
          const float scale = Scale(first_input + input, o);
          const float ideal = weight + (y.row(k)[o] / lower.row(k)[k]);
          const float rounded = scale * RoundSmallToEven(std::clamp(
                                            ideal / scale, -limit, limit));
          to[o * linear_.output_stride] = rounded;
          // Others cannot make up for a weight that would have to go far past
          // the grid's end, and trying would ruin them.
          const float reach = scale * (limit + 1);
          const float excess = ideal - std::clamp(ideal, -reach, reach);
          changes.row(input)[o] = y.row(k)[o] = rounded - weight + excess;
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

absl::StatusOr<Tensor> RoundAdaptively(const Linear& linear,
                                       const Encoding& grid,
                                       const Matrix& inputs,
                                       const Matrix& errors, int64_t block,
                                       const SampleRunner& runner) {
  const int64_t depth = linear.depth();
  const int64_t blocks = PiecesIn(depth, block);
  std::vector<Factor> factors(linear.groups * blocks);
  RETURN_IF_ERROR(runner.ForEachIndex(factors.size(), [&](size_t task) {
    const int64_t first = static_cast<int64_t>(task) % blocks * block;
    factors[task] = Factorize(inputs.Columns((task / blocks * depth) + first,
                                             std::min(block, depth - first)),
                              depth);
    return absl::OkStatus();
  }));

  Tensor result = Tensor::Allocate(DType::kFloat32, linear.weights->shape());
  const std::vector<float> multipliers = grid.Multipliers(*linear.weights);
  const int64_t outputs = linear.outputs / linear.groups;
  const int64_t pieces = PiecesIn(outputs, kOutputsAtOnce);
  RETURN_IF_ERROR(runner.ForEachIndex(linear.groups * pieces, [&](size_t task) {
    const int64_t group = static_cast<int64_t>(task) / pieces;
    const int64_t first = static_cast<int64_t>(task) % pieces * kOutputsAtOnce;
    Rounder(linear, grid, multipliers, (group * outputs) + first,
            std::min(kOutputsAtOnce, outputs - first),
            result.mutable_values<float>().data())
        .Run(inputs.Columns(group * depth, depth),
             errors.Columns(group * depth, depth),
             std::span(factors).subspan(group * blocks, blocks));
    return absl::OkStatus();
  }));
  return result;
}

}  // namespace quantd
