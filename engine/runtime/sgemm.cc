#include "engine/runtime/sgemm.h"

#include <oneapi/dnnl/dnnl.h>

#include <new>

// See dnnl_layer.cc.
extern "C" void omp_set_num_threads(int);

namespace quantd {
namespace {

void Sgemm(char transpose, char transpose_right, float factor,
           const Matrix& left, const Matrix& right, const Matrix& result) {
  const int64_t depth = transpose_right == 'T' ? right.columns : right.rows;
  if (result.rows == 0 || result.columns == 0 || depth == 0) return;
  omp_set_num_threads(1);
  // With valid sizes it can fail for no other reason.
  if (dnnl_sgemm(transpose, transpose_right, result.rows, result.columns, depth,
                 factor, left.data, left.stride, right.data, right.stride, 1,
                 result.data, result.stride) != dnnl_success) {
    throw std::bad_alloc();
  }
}

}  // namespace

void AddProduct(float factor, const Matrix& left, const Matrix& right,
                const Matrix& result) {
  Sgemm('N', 'N', factor, left, right, result);
}

void AddProductWithTransposed(float factor, const Matrix& left,
                              const Matrix& right, const Matrix& result) {
  Sgemm('N', 'T', factor, left, right, result);
}

void AddTransposedProduct(float factor, const Matrix& left, const Matrix& right,
                          const Matrix& result) {
  Sgemm('T', 'N', factor, left, right, result);
}

}  // namespace quantd
