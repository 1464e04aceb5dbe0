#ifndef QUANTD_ENGINE_RUNTIME_SGEMM_H_
#define QUANTD_ENGINE_RUNTIME_SGEMM_H_

#include <cstdint>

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

// result += factor * left * right, on the calling thread.
void AddProduct(float factor, const Matrix& left, const Matrix& right,
                const Matrix& result);
// The same with `right` transposed.
void AddProductWithTransposed(float factor, const Matrix& left,
                              const Matrix& right, const Matrix& result);
// The same with `left` transposed.
void AddTransposedProduct(float factor, const Matrix& left, const Matrix& right,
                          const Matrix& result);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_SGEMM_H_
