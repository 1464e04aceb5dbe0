#include "engine/language/rounding_sweep.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/graph/tensor_cast.h"
#include "engine/language/rounding_noise.h"
#include "engine/methods/cholesky.h"
#include "engine/runtime/block_rounding.h"

namespace quantd {
namespace {

constexpr int64_t kStrip = 4 * kRoundedAtOnce;
constexpr int64_t kLeastPanel = 128;

void CopyInto(const Matrix& from, const Matrix& to) {
  for (int64_t row = 0; row < from.rows; ++row) {
    std::copy_n(from.row(row), from.columns, to.row(row));
  }
}

// The channels, padded to whole blocks, with the most active last. A block's
// channels stay together, since the kernel needs them so.
std::vector<int64_t> OrderOf(std::vector<float> energies, BlockFormat format) {
  const int64_t size = format.block_size;
  std::vector<double> sums(format.BlocksIn(std::ssize(energies)));
  energies.resize(sums.size() * size);
  for (size_t k = 0; k < energies.size(); ++k) sums[k / size] += energies[k];
  std::vector<int64_t> order(energies.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t k) {
    return std::tuple(sums[k / size], k / size, energies[k]);
  });
  return order;
}

// The equations for inputs that are multiplied by their factors, and put in the
// order of the sweep.
class Sweep {
 public:
  Sweep(const NormalEquations& equations, BlockFormat format,
        const Tensor& factors)
      : equations_(equations),
        format_(format),
        inputs_(factors.size()),
        factors_(Cast(factors, DType::kFloat32)->ToVector<float>()),
        energies_(equations.Energies()) {
    for (int64_t k = 0; k < inputs_; ++k) {
      energies_[k] *= factors_[k] * factors_[k];
    }
    RaiseIdleChannels(energies_);
    order_ = OrderOf(energies_, format);
    // Keeps the losses in the range of floats.
    unit_ = static_cast<float>(
        inputs_ / std::accumulate(energies_.begin(), energies_.end(), 0.0));
  }

  absl::Status Factorize(const SampleRunner& runner) {
    if (equations_.gram.rank() == 1) return absl::OkStatus();
    const int64_t size = std::ssize(order_);
    const Matrix gram = RowsOf(equations_.gram);
    const float damping = DampingFor(inputs_, equations_.rows);
    Tensor scaled = Tensor::Allocate(DType::kFloat32, {size, size});
    RETURN_IF_ERROR(
        runner.ForEachIndex(size / format_.block_size, [&](size_t block) {
          // Within a pair of blocks, the reads stay in the cache.
          for (int64_t other = 0; other <= static_cast<int64_t>(block);
               ++other) {
            FillPair(gram, damping, static_cast<int64_t>(block), other,
                     RowsOf(scaled));
          }
          return absl::OkStatus();
        }));
    ASSIGN_OR_RETURN(
        cholesky_,
        Cholesky::Of(std::move(scaled),
                     std::max(kLeastPanel, format_.block_size), runner));
    return absl::OkStatus();
  }

  // Rounds up to kStrip outputs.
  void Round(const WeightMatrix& matrix, int64_t first,
             const BlockWeights& result) const {
    const int64_t count = std::min(kStrip, matrix.outputs() - first);
    const Shape shape = {
        std::ssize(order_),
        (count + kRoundedAtOnce - 1) / kRoundedAtOnce * kRoundedAtOnce};
    const Tensor by_input = TransposedMatrix(matrix.Outputs(first, count));
    // Block by block, the weights give way to their errors.
    const Tensor weights = Tensor::Zeros(shape);
    const Tensor targets = Tensor::Zeros(shape);
    Permute(
        RowsOf(by_input), [&](int64_t k) { return 1 / factors_[k]; },
        RowsOf(weights));
    if (cholesky_) FindTargets(RowsOf(by_input), first, RowsOf(targets));

    const int64_t panel = cholesky_ ? cholesky_->panel() : format_.block_size;
    const auto take_errors = [&](int64_t start, int64_t rows, int64_t end) {
      if (!cholesky_) return;
      const int64_t later = end - start - rows;
      AddTransposedProduct(
          -1, cholesky_->lower().Rows(start + rows, later).Columns(start, rows),
          RowsOf(weights).Rows(start + rows, later),
          RowsOf(targets).Rows(start, rows));
    };
    for (int64_t end = shape[0]; end > 0;) {
      const int64_t start = (end - 1) / panel * panel;
      take_errors(start, end - start, shape[0]);
      for (int64_t row = end - format_.block_size; row >= start;
           row -= format_.block_size) {
        take_errors(row, format_.block_size, end);
        RoundRows(row, first, RowsOf(weights), RowsOf(targets), result);
      }
      end = start;
    }
  }

 private:
  void FillPair(const Matrix& gram, float damping, int64_t block, int64_t other,
                const Matrix& scaled) const {
    const int64_t size = format_.block_size;
    for (int64_t i = block * size; i < (block + 1) * size; ++i) {
      for (int64_t j = other * size; j < (other + 1) * size; ++j) {
        const auto [low, high] = std::minmax(order_[i], order_[j]);
        float& entry = scaled.row(i)[j];
        if (high >= inputs_) {
          entry = i == j ? 1 : 0;
        } else if (i == j) {
          entry = unit_ * (1 + damping) * energies_[low];
        } else {
          entry = unit_ * gram.row(high)[low] * factors_[low] * factors_[high];
        }
      }
    }
  }

  void Permute(const Matrix& from,
               const std::function<float(int64_t)>& factor_of,
               const Matrix& to) const {
    for (int64_t row = 0; row < to.rows; ++row) {
      const int64_t k = order_[row];
      if (k >= inputs_) continue;
      std::transform(
          from.row(k), from.row(k) + from.columns, to.row(row),
          [factor = factor_of(k)](float value) { return factor * value; });
    }
  }

  void FindTargets(const Matrix& weights, int64_t first,
                   const Matrix& targets) const {
    const auto factor_of = [&](int64_t k) { return unit_ * factors_[k]; };
    if (equations_.output_errors.rank() > 0) {
      Permute(RowsOf(equations_.output_errors).Columns(first, weights.columns),
              factor_of, targets);
    } else if (equations_.input_errors.rank() > 0) {
      const Tensor errors = Tensor::Zeros({weights.rows, weights.columns});
      AddProduct(1, RowsOf(equations_.input_errors), weights, RowsOf(errors));
      Permute(RowsOf(errors), factor_of, targets);
    } else {
      return;
    }
    cholesky_->Solve(targets);
  }

  // The block of inputs from `start` on. The kernel gets compact copies, which
  // stay in the nearest cache.
  void RoundRows(int64_t start, int64_t first, const Matrix& weights,
                 const Matrix& targets, const BlockWeights& result) const {
    const int64_t size = format_.block_size;
    const Tensor lower = Tensor::Zeros({size, size});
    if (cholesky_) {
      CopyInto(cholesky_->lower().Rows(start, size).Columns(start, size),
               RowsOf(lower));
    }
    for (int64_t i = 0; i < size && !cholesky_; ++i) {
      const int64_t k = order_[start + i];
      RowsOf(lower).row(i)[i] =
          k < inputs_ ? std::sqrt(unit_ * energies_[k]) : 1;
    }
    const Tensor buffer =
        Tensor::Allocate(DType::kFloat32, {3 * size, kRoundedAtOnce});
    const Matrix exact = RowsOf(buffer).Rows(0, size);
    const Matrix aims = RowsOf(buffer).Rows(size, size);
    const Matrix codes = RowsOf(buffer).Rows(2 * size, size);
    for (int64_t column = 0; column < weights.columns;
         column += kRoundedAtOnce) {
      const Matrix errors =
          weights.Rows(start, size).Columns(column, kRoundedAtOnce);
      CopyInto(errors, exact);
      CopyInto(targets.Rows(start, size).Columns(column, kRoundedAtOnce), aims);
      const BlockGrids grids =
          RoundBlock(format_.bits, RowsOf(lower), exact, aims, codes);
      for (int64_t i = 0; i < size; ++i) {
        for (int64_t j = 0; j < kRoundedAtOnce; ++j) {
          errors.row(i)[j] =
              ((codes.row(i)[j] - grids.zero_points[j]) * grids.scales[j]) -
              exact.row(i)[j];
        }
      }
      const int64_t count =
          std::min(kRoundedAtOnce, result.outputs() - first - column);
      std::vector<uint8_t> block(size);
      for (int64_t j = 0; j < count; ++j) {
        for (int64_t i = 0; i < size; ++i) {
          block[order_[start + i] & (size - 1)] =
              static_cast<uint8_t>(codes.row(i)[j]);
        }
        result.SetBlock(first + column + j, order_[start] / size, block,
                        grids.scales[j],
                        static_cast<int>(grids.zero_points[j]));
      }
    }
  }

  const NormalEquations& equations_;
  BlockFormat format_;
  int64_t inputs_;
  std::vector<float> factors_;
  std::vector<float> energies_;
  std::vector<int64_t> order_;
  float unit_ = 1;
  std::optional<Cholesky> cholesky_;
};

}  // namespace

std::vector<float> NormalEquations::Energies() const {
  if (gram.rank() == 1) return gram.ToVector<float>();
  std::vector<float> energies(gram.shape()[0]);
  for (int64_t k = 0; k < std::ssize(energies); ++k) {
    energies[k] = RowsOf(gram).row(k)[k];
  }
  return energies;
}

float DampingFor(int64_t channels, int64_t rows) {
  const double scarcity = 1.0 * channels / std::max<int64_t>(rows, 1);
  return static_cast<float>(0.01 + std::pow(scarcity, 1.5));
}

absl::StatusOr<std::vector<BlockWeights>> RoundMatrices(
    std::span<const WeightMatrix* const> matrices,
    const NormalEquations& equations, BlockFormat format, const Tensor& factors,
    const SampleRunner& runner) {
  Sweep sweep(equations, format, factors);
  RETURN_IF_ERROR(sweep.Factorize(runner));
  std::vector<BlockWeights> rounded;
  std::vector<std::pair<size_t, int64_t>> strips;
  for (const WeightMatrix* matrix : matrices) {
    for (int64_t first = 0; first < matrix->outputs(); first += kStrip) {
      strips.emplace_back(rounded.size(), first);
    }
    rounded.push_back(
        BlockWeights::Allocate(format, matrix->outputs(), factors));
  }
  RETURN_IF_ERROR(runner.ForEachIndex(strips.size(), [&](size_t i) {
    const auto [place, first] = strips[i];
    sweep.Round(*matrices[place], first, rounded[place]);
    return absl::OkStatus();
  }));
  return rounded;
}

}  // namespace quantd
