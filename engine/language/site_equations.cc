#include "engine/language/site_equations.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "Eigen/Core"
#include "absl/status/status_macros.h"
#include "engine/graph/tensor_cast.h"
#include "engine/language/row_arrays.h"

namespace quantd {
namespace {

constexpr int64_t kRowsAtOnce = 2048;
// A few tokens have values thousands of times the others'. None may count as
// more than so many.
constexpr float kMostTokens = 8;

void Limit(const Eigen::ArrayXf& energies, Eigen::ArrayXf& weights) {
  Eigen::ArrayXf sorted = energies.isFinite().select(energies, 0);
  float* middle = sorted.data() + (sorted.size() / 2);
  std::nth_element(sorted.data(), middle, sorted.data() + sorted.size());
  if (*middle > 0) {
    weights = weights.min(kMostTokens * *middle / energies.max(*middle));
  }
}

bool HasResidual(const SiteValues& window, const WeightMatrix* lone) {
  const int64_t size =
      lone ? RowsOf(window.exact_input).rows * lone->outputs() : -1;
  return window.exact_residual.rank() > 0 &&
         window.exact_residual.size() == size &&
         window.exact_residual.shape().back() == lone->outputs() &&
         window.rounded_residual.size() == size;
}

// Writes the window's weighted rows, and gives the sum of their weights.
// `errors` are those of the output if a matrix is given, and else of the input.
double Fill(const SiteValues& window, const WeightMatrix* matrix,
            const Tensor& factors, const Matrix& inputs, const Matrix& errors) {
  const Matrix exact = RowsOf(window.exact_input);
  const Matrix rounded = RowsOf(window.rounded_input);
  if (exact.rows == 0) return 0;
  Eigen::ArrayXf weights = Eigen::ArrayXf::Ones(exact.rows);
  Eigen::ArrayXf energies(exact.rows);
  for (int64_t row = 0; row < exact.rows; ++row) {
    energies[row] =
        (RowOf(exact, row) * RowOf(RowsOf(factors), 0)).square().sum();
  }
  Limit(energies, weights);
  // Norms follow, so an error counts by its share of the residual stream.
  const bool has_residual = HasResidual(window, matrix);
  for (int64_t row = 0; has_residual && row < exact.rows; ++row) {
    energies[row] = RowOf(RowsOf(window.exact_residual), row).square().sum();
  }
  Limit(energies, weights);

  const Tensor spare = Tensor::Allocate(
      DType::kFloat32, {matrix ? exact.rows : 0, exact.columns});
  const Matrix differences = matrix ? RowsOf(spare) : errors;
  for (int64_t row = 0; row < exact.rows; ++row) {
    const float root = std::sqrt(weights[row]);
    RowOf(inputs, row) = root * RowOf(rounded, row);
    RowOf(differences, row) = root * (RowOf(exact, row) - RowOf(rounded, row));
    if (has_residual) {
      RowOf(errors, row) = root * (RowOf(RowsOf(window.exact_residual), row) -
                                   RowOf(RowsOf(window.rounded_residual), row));
    } else if (matrix) {
      RowOf(errors, row).setZero();
    }
  }
  if (matrix) matrix->AddProductOf(differences, errors);
  return weights.sum();
}

absl::Status Accumulate(const Matrix& inputs, const Matrix& errors,
                        const Matrix& gram, const Matrix& cross,
                        const SampleRunner& runner) {
  const int64_t tile = inputs.columns <= 1024 ? 96 : 512;
  const int64_t tiles = (inputs.columns + tile - 1) / tile;
  return runner.ForEachIndex(tiles, [&](size_t task) {
    // The widest part of the triangle first.
    const int64_t first = (tiles - 1 - static_cast<int64_t>(task)) * tile;
    const int64_t count = std::min(tile, inputs.columns - first);
    const Matrix channels = inputs.Columns(first, count);
    AddTransposedProduct(1, channels, inputs.Columns(0, first + count),
                         gram.Rows(first, count).Columns(0, first + count));
    AddTransposedProduct(1, channels, errors, cross.Rows(first, count));
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<NormalEquations> EquationsOf(std::span<const SiteValues> windows,
                                            const WeightMatrix* lone,
                                            const Tensor& factors,
                                            const SampleRunner& runner) {
  const int64_t width = factors.size();
  const Tensor wide_factors = *Cast(factors, DType::kFloat32);
  // The input's errors are cheaper to sum, unless the matrix narrows them.
  const WeightMatrix* matrix =
      lone && (HasResidual(windows[0], lone) || 2 * lone->outputs() <= width)
          ? lone
          : nullptr;
  NormalEquations equations{Tensor::Zeros({width, width})};
  Tensor& cross = matrix ? equations.output_errors : equations.input_errors;
  cross = Tensor::Zeros({width, matrix ? matrix->outputs() : width});
  double total = 0;
  while (!windows.empty()) {
    std::vector<int64_t> starts = {0};
    while (starts.size() <= windows.size() && starts.back() < kRowsAtOnce) {
      starts.push_back(starts.back() +
                       RowsOf(windows[starts.size() - 1].exact_input).rows);
    }
    const Tensor inputs =
        Tensor::Allocate(DType::kFloat32, {starts.back(), width});
    const Tensor errors =
        Tensor::Allocate(DType::kFloat32, {starts.back(), cross.shape()[1]});
    std::vector<double> sums(starts.size() - 1);
    RETURN_IF_ERROR(runner.ForEachIndex(sums.size(), [&](size_t i) {
      const int64_t count = starts[i + 1] - starts[i];
      sums[i] = Fill(windows[i], matrix, wide_factors,
                     RowsOf(inputs).Rows(starts[i], count),
                     RowsOf(errors).Rows(starts[i], count));
      return absl::OkStatus();
    }));
    RETURN_IF_ERROR(Accumulate(RowsOf(inputs), RowsOf(errors),
                               RowsOf(equations.gram), RowsOf(cross), runner));
    total = std::accumulate(sums.begin(), sums.end(), total);
    equations.rows += starts.back();
    windows = windows.subspan(sums.size());
  }
  for (Tensor* sum : {&equations.gram, &cross}) {
    Row(sum->mutable_values<float>().data(), sum->size()) /=
        static_cast<float>(std::max(total, 1.0));
  }
  return equations;
}

}  // namespace quantd
