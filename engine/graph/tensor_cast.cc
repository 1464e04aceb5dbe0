#include "engine/graph/tensor_cast.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace quantd {
namespace {

// The upper half of a float32.
class Bfloat16 {
 public:
  explicit Bfloat16(double value) {
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
    const uint32_t to_nearest_even = 0x7fff + ((bits >> 16) & 1);
    bits_ = (std::isnan(value) ? bits : bits + to_nearest_even) >> 16;
  }
  explicit operator double() const {
    return std::bit_cast<float>(uint32_t{bits_} << 16);
  }

 private:
  uint16_t bits_;
};

// Calls `visit` with the std::type_identity of the element type.
template <typename Visitor>
bool VisitType(DType type, Visitor visit) {
  switch (type) {
    case DType::kFloat32:
      return visit(std::type_identity<float>());
    case DType::kFloat64:
      return visit(std::type_identity<double>());
    case DType::kFloat16:
      return visit(std::type_identity<_Float16>());
    case DType::kBfloat16:
      return visit(std::type_identity<Bfloat16>());
    case DType::kBool:
    case DType::kUint8:
      return visit(std::type_identity<uint8_t>());
    case DType::kInt8:
      return visit(std::type_identity<int8_t>());
    case DType::kUint16:
      return visit(std::type_identity<uint16_t>());
    case DType::kInt16:
      return visit(std::type_identity<int16_t>());
    case DType::kUint32:
      return visit(std::type_identity<uint32_t>());
    case DType::kInt32:
      return visit(std::type_identity<int32_t>());
    case DType::kUint64:
      return visit(std::type_identity<uint64_t>());
    case DType::kInt64:
      return visit(std::type_identity<int64_t>());
    default:
      return false;
  }
}

template <typename From, typename To>
bool CastElements(const Tensor& source, Tensor& target) {
  const auto values = source.values<From>();
  const auto converted = target.mutable_values<To>().begin();
  if constexpr (!std::is_integral_v<To>) {
    std::ranges::transform(values, converted, [](From value) {
      return static_cast<To>(static_cast<double>(value));
    });
    return true;
  } else if constexpr (std::is_integral_v<From>) {
    const bool to_bool = target.type() == DType::kBool;
    std::ranges::copy(values, converted);
    return std::ranges::all_of(values, [to_bool](From value) {
      return to_bool ? value == 0 || value == 1 : std::in_range<To>(value);
    });
  } else {
    return false;
  }
}

// Without F16C, converting each element is many times slower than a table.
void WidenHalves(const Tensor& source, Tensor& target) {
  static const auto& table = *[] {
    auto* floats = new std::array<float, 1 << 16>;
    for (size_t bits = 0; bits < floats->size(); ++bits) {
      (*floats)[bits] = std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
    }
    return floats;
  }();
  std::ranges::transform(source.values<uint16_t>(),
                         target.mutable_values<float>().begin(),
                         [](uint16_t bits) { return table[bits]; });
}

}  // namespace

std::optional<Tensor> Cast(const Tensor& tensor, DType type) {
  if (tensor.type() == type) return tensor;
  Tensor result = Tensor::Allocate(type, tensor.shape());
  if (tensor.type() == DType::kFloat16 && type == DType::kFloat32) {
    WidenHalves(tensor, result);
    return result;
  }
  const bool converted = VisitType(tensor.type(), [&](auto from) {
    return VisitType(type, [&](auto to) {
      return CastElements<typename decltype(from)::type,
                          typename decltype(to)::type>(tensor, result);
    });
  });
  return converted ? std::optional(result) : std::nullopt;
}

Tensor PackNibbles(DType type, Shape shape, std::span<const int8_t> values) {
  std::string bytes((values.size() + 1) / 2, '\0');
  for (size_t i = 0; i < values.size(); ++i) {
    bytes[i / 2] =
        static_cast<char>(bytes[i / 2] | ((values[i] & 0xF) << (4 * (i % 2))));
  }
  return {type, std::move(shape), SharedBytes(std::move(bytes))};
}

bool AllFinite(const Tensor& tensor) {
  const std::span<const float> values = tensor.values<float>();
  int others = 0;
#pragma omp simd reduction(| : others)
  for (size_t i = 0; i < values.size(); ++i) {
    others |= std::abs(values[i]) <= std::numeric_limits<float>::max() ? 0 : 1;
  }
  return others == 0;
}

}  // namespace quantd
