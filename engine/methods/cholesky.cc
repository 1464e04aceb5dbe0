#include "engine/methods/cholesky.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "Eigen/Cholesky"
#include "Eigen/Core"
#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"

namespace quantd {
namespace {

constexpr int64_t kRowsOfTask = 512;

using Rows =
    Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Eigen::Map<Rows, 0, Eigen::OuterStride<>> ViewOf(const Matrix& matrix) {
  return {matrix.data, matrix.rows, matrix.columns,
          Eigen::OuterStride<>(matrix.stride)};
}

// Leaves zeros in the matrix's place.
Tensor Take(const Matrix& matrix) {
  Tensor copy =
      Tensor::Allocate(DType::kFloat32, {matrix.rows, matrix.columns});
  ViewOf(RowsOf(copy)) = ViewOf(matrix);
  ViewOf(matrix).setZero();
  return copy;
}

}  // namespace

absl::StatusOr<Cholesky> Cholesky::Of(Tensor matrix, int64_t panel,
                                      const SampleRunner& runner) {
  Cholesky cholesky(std::move(matrix), panel);
  const Matrix all = cholesky.lower();
  for (int64_t first = 0; first < all.rows; first += panel) {
    const int64_t size = std::min(panel, all.rows - first);
    const auto subtract_earlier = [&](const Matrix& rows) {
      AddProductWithTransposed(-1, rows.Columns(0, first),
                               all.Rows(first, size).Columns(0, first),
                               rows.Columns(first, size));
    };
    // The caller need not have filled in what is above the diagonal.
    ViewOf(all.Rows(first, size).Columns(first, size))
        .triangularView<Eigen::StrictlyUpper>()
        .setZero();
    subtract_earlier(all.Rows(first, size));
    RETURN_IF_ERROR(cholesky.FactorizeDiagonal(first, size));
    const Matrix below = all.Rows(first + size, all.rows - first - size);
    RETURN_IF_ERROR(runner.ForEachIndex(
        (below.rows + kRowsOfTask - 1) / kRowsOfTask, [&](size_t task) {
          const auto start = static_cast<int64_t>(task * kRowsOfTask);
          const Matrix rows =
              below.Rows(start, std::min(kRowsOfTask, below.rows - start));
          subtract_earlier(rows);
          AddProductWithTransposed(1, RowsOf(Take(rows.Columns(first, size))),
                                   RowsOf(cholesky.inverses_.back()),
                                   rows.Columns(first, size));
          return absl::OkStatus();
        }));
  }
  return cholesky;
}

absl::Status Cholesky::FactorizeDiagonal(int64_t first, int64_t size) {
  auto square = ViewOf(lower().Rows(first, size).Columns(first, size));
  const Eigen::LLT<Eigen::MatrixXd> factors(square.cast<double>());
  const Eigen::MatrixXd triangle = factors.matrixL();
  if (factors.info() != Eigen::Success || !triangle.allFinite()) {
    return Invalid("its inputs have NaN or infinities");
  }
  square = triangle.cast<float>();
  ViewOf(RowsOf(inverses_.emplace_back(Tensor::Zeros({size, size})))) =
      factors.matrixL()
          .solve(Eigen::MatrixXd::Identity(size, size))
          .cast<float>();
  return absl::OkStatus();
}

void Cholesky::Solve(const Matrix& columns) const {
  for (int64_t first = 0; first < columns.rows; first += panel_) {
    const Matrix rows =
        columns.Rows(first, std::min(panel_, columns.rows - first));
    AddProduct(-1, lower().Rows(first, rows.rows).Columns(0, first),
               columns.Rows(0, first), rows);
    AddProduct(1, RowsOf(inverses_[first / panel_]), RowsOf(Take(rows)), rows);
  }
}

}  // namespace quantd
