#ifndef QUANTD_ENGINE_GRAPH_TENSOR_H_
#define QUANTD_ENGINE_GRAPH_TENSOR_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/shared_bytes.h"

namespace quantd {

// ONNX's element types, by ONNX's numbers. Those without a name here pass
// through untouched.
enum class DType : int32_t {
  kUnknown = 0,
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kComplex64 = 14,
  kComplex128 = 15,
  kBfloat16 = 16,
  kFloat8 = 17,  // E4M3FN.
  kUint4 = 21,
  kInt4 = 22,
};

std::string DTypeName(DType type);
// 0 for strings and for types that ONNX does not define.
int BitWidth(DType type);
bool IsFloat(DType type);
bool IsInteger(DType type);

template <typename T>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, float>) return DType::kFloat32;
  if constexpr (std::is_same_v<T, double>) return DType::kFloat64;
  if constexpr (std::is_same_v<T, uint8_t>) return DType::kUint8;
  if constexpr (std::is_same_v<T, int8_t>) return DType::kInt8;
  if constexpr (std::is_same_v<T, uint16_t>) return DType::kUint16;
  if constexpr (std::is_same_v<T, int16_t>) return DType::kInt16;
  if constexpr (std::is_same_v<T, int32_t>) return DType::kInt32;
  if constexpr (std::is_same_v<T, int64_t>) return DType::kInt64;
  return DType::kUnknown;
}

using Shape = std::vector<int64_t>;

int64_t ElementCount(std::span<const int64_t> shape);
// "[1, 3, ?]", where a negative size is unknown.
std::string ShapeText(std::span<const int64_t> shape);

// The bytes that a tensor from outside needs; for strings, the least it needs.
// Refuses negative sizes, overflow and anything past the limits.
absl::StatusOr<uint64_t> CheckedByteSize(DType type,
                                         std::span<const int64_t> shape);

// A shape seen as [outer, length, inner] around one axis.
struct AxisView {
  AxisView(std::span<const int64_t> shape, std::optional<int> axis);

  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

// A dense row-major array. Copies share the elements, which never change once
// the tensor has been filled in. A string element is a uint32 length followed
// by that many bytes.
class Tensor {
 public:
  Tensor() = default;
  // Shares the bytes, unless they are misaligned for the type.
  Tensor(DType type, Shape shape, SharedBytes bytes);

  // Uninitialized, for the caller to fill through mutable_values().
  static Tensor Allocate(DType type, Shape shape);
  static Tensor Zeros(Shape shape, DType type = DType::kFloat32);

  template <typename T>
  static Tensor Of(Shape shape, const std::vector<T>& values) {
    Tensor tensor = Allocate(DTypeOf<T>(), std::move(shape));
    std::ranges::copy(values, tensor.mutable_values<T>().begin());
    return tensor;
  }
  template <typename T>
  static Tensor Vector(const std::vector<T>& values) {
    return Of<T>({std::ssize(values)}, values);
  }
  template <typename T>
  static Tensor Scalar(T value) {
    return Of<T>({}, {value});
  }
  static Tensor OfStrings(Shape shape, std::span<const std::string> values);

  DType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const { return ElementCount(shape_); }
  std::string_view bytes() const { return bytes_.view(); }
  const SharedBytes& shared_bytes() const { return bytes_; }

  template <typename T>
  std::span<const T> values() const {
    return {reinterpret_cast<const T*>(bytes().data()),
            bytes().size() / sizeof(T)};
  }
  template <typename T>
  std::span<T> mutable_values() {
    return {static_cast<T*>(data()), bytes().size() / sizeof(T)};
  }
  template <typename T>
  std::vector<T> ToVector() const {
    return {values<T>().begin(), values<T>().end()};
  }
  // For libraries whose interfaces are not const-correct.
  void* data() const { return const_cast<char*>(bytes().data()); }

  // Stops early if the bytes run out.
  std::vector<std::string> Strings() const;

  // The same elements in another shape of the same size.
  Tensor Reshaped(Shape shape) const;
  // `count` indices of the first axis. Not for strings or sub-byte types.
  Tensor Rows(int64_t first, int64_t count) const;

 private:
  DType type_ = DType::kUnknown;
  Shape shape_;
  SharedBytes bytes_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_TENSOR_H_
