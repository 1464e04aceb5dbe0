#include "engine/runtime/sgemm.h"

#include <new>
#include <string_view>

#include "dnnl.hpp"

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

// For fewer, making the kernel takes longer than it saves.
constexpr double kMinRoughMultiplications = 1e7;

// Gives false if it has done nothing.
bool TryInBfloat16(bool transpose, const Matrix& left, const Matrix& right,
                   const Matrix& result) try {
  constexpr auto kAmx = dnnl_cpu_isa_avx512_core_amx;
  if ((dnnl_get_effective_cpu_isa() & kAmx) != kAmx ||
      1.0 * result.rows * result.columns * right.rows <
          kMinRoughMultiplications) {
    return false;
  }
  omp_set_num_threads(1);
  static const auto& engine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);
  const auto view = [](const Matrix& matrix, bool transposed) {
    const dnnl::memory::desc plain({matrix.rows, matrix.columns},
                                   dnnl::memory::data_type::f32,
                                   {matrix.stride, 1});
    return dnnl::memory(transposed ? plain.permute_axes({1, 0}) : plain, engine,
                        matrix.data);
  };
  const dnnl::memory first = view(left, transpose);
  const dnnl::memory second = view(right, false);
  const dnnl::memory sums = view(result, false);
  dnnl::post_ops tail;
  tail.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(tail);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::bf16);
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const dnnl::matmul::primitive_desc description(
      engine, first.get_desc(), second.get_desc(), sums.get_desc(), attributes);
  if (!std::string_view(description.impl_info_str()).starts_with("brg")) {
    return false;
  }
  dnnl::stream stream(engine);
  dnnl::matmul(description)
      .execute(stream, {{DNNL_ARG_SRC, first},
                        {DNNL_ARG_WEIGHTS, second},
                        {DNNL_ARG_DST, sums},
                        {DNNL_ARG_SCRATCHPAD,
                         {description.scratchpad_desc(), engine}}});
  stream.wait();
  return true;
} catch (const dnnl::error&) {
  return false;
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

void AddRoughProduct(const Matrix& left, const Matrix& right,
                     const Matrix& result) {
  if (!TryInBfloat16(/*transpose=*/false, left, right, result)) {
    AddProduct(1, left, right, result);
  }
}

void AddRoughTransposedProduct(const Matrix& left, const Matrix& right,
                               const Matrix& result) {
  if (!TryInBfloat16(/*transpose=*/true, left, right, result)) {
    AddTransposedProduct(1, left, right, result);
  }
}

}  // namespace quantd
