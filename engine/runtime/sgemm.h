#ifndef QUANTD_ENGINE_RUNTIME_SGEMM_H_
#define QUANTD_ENGINE_RUNTIME_SGEMM_H_

#include <cstdint>

#include "engine/graph/tensor.h"

namespace quantd {

// A row-major matrix inside a larger one.
struct Matrix {
  float* row(int64_t index) const { return data + (index * stride); }
  Matrix Rows(int64_t first, int64_t count) const {
    return {row(first), count, columns, stride};
  }
  Matrix Columns(int64_t first, int64_t count) const {
    return {data + first, rows, count, stride};
  }

  float* data;
  int64_t rows;
  int64_t columns;
  int64_t stride;
};

// A float32 tensor, as rows of its last axis.
inline Matrix RowsOf(const Tensor& tensor) {
  const int64_t width = tensor.shape().back();
  return {static_cast<float*>(tensor.data()),
          width == 0 ? 0 : tensor.size() / width, width, width};
}

// result += factor * left * right, on the calling thread.
void AddProduct(float factor, const Matrix& left, const Matrix& right,
                const Matrix& result);
// The same with `right` transposed.
void AddProductWithTransposed(float factor, const Matrix& left,
                              const Matrix& right, const Matrix& result);
// The same with `left` transposed.
void AddTransposedProduct(float factor, const Matrix& left, const Matrix& right,
                          const Matrix& result);

// The first and the last again, for sums that need only two digits. Where that
// is several times as fast, the operands are rounded to bfloat16.
void AddRoughProduct(const Matrix& left, const Matrix& right,
                     const Matrix& result);
void AddRoughTransposedProduct(const Matrix& left, const Matrix& right,
                               const Matrix& result);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_SGEMM_H_
