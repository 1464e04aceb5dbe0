// Convolutions and matrix products of integers of up to 16 bits.
//
// ONNX multiplies bytes only, and ONNX Runtime saturates unless both are
// unsigned. So an operand goes in as x + 128, or if it is wider as the two
// bytes of x + 32768, with zero points that take the offset out again.
#ifndef QUANTD_ENGINE_LOWER_INTEGER_PRODUCTS_H_
#define QUANTD_ENGINE_LOWER_INTEGER_PRODUCTS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/lower/integer/emitter.h"

namespace quantd {

// An operand is the sum of (byte - zero_point) * place over its digits.
struct Digit {
  std::string bytes;
  int64_t zero_point;
  int64_t place;
  int64_t magnitude;  // The largest of |byte - zero_point|.
  // Of a constant: the largest total of those in one sum of products.
  std::optional<int64_t> total;
};

struct Factor {
  std::vector<Digit> digits;
  int64_t magnitude;
  std::optional<int64_t> total;  // As in a digit.
};

Factor FactorOf(Emitter& emitter, const Integers& x);
// `weights` are int32. One sum of products runs along the middle of `sums`.
Factor FactorOf(Emitter& emitter, const Tensor& weights, const AxisView& sums,
                std::string_view name);

// The exact result of `op`, ConvInteger or MatMulInteger, without scales.
// `terms`, the length of a sum, may be unknown. It is an error if a sum of
// bytes could leave int32.
absl::StatusOr<Integers> SumProducts(Emitter& emitter, const std::string& op,
                                     const Attributes& attributes,
                                     const Factor& left, const Factor& right,
                                     std::optional<int64_t> terms = {});

// Applies to `x` an operator that only moves elements, and only uint8 ones.
Integers MoveBytes(Emitter& emitter, const Integers& x,
                   const std::function<std::string(const std::string&)>& move);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_INTEGER_PRODUCTS_H_
