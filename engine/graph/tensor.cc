#include "engine/graph/tensor.h"

#include <array>
#include <cstring>
#include <functional>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/limits.h"
#include "engine/base/invalid.h"

namespace quantd {
namespace {

struct TypeFacts {
  std::string_view name;
  int bits;
};

// Indexed by ONNX's number for the type.
constexpr auto kTypes = std::to_array<TypeFacts>({
    {"undefined", 0},      {"float32", 32},   {"uint8", 8},
    {"int8", 8},           {"uint16", 16},    {"int16", 16},
    {"int32", 32},         {"int64", 64},     {"string", 0},
    {"bool", 8},           {"float16", 16},   {"float64", 64},
    {"uint32", 32},        {"uint64", 64},    {"complex64", 64},
    {"complex128", 128},   {"bfloat16", 16},  {"float8e4m3fn", 8},
    {"float8e4m3fnuz", 8}, {"float8e5m2", 8}, {"float8e5m2fnuz", 8},
    {"uint4", 4},          {"int4", 4},       {"float4e2m1", 4},
    {"float8e8m0", 8},     {"uint2", 2},      {"int2", 2},
});

const TypeFacts& FactsOf(DType type) {
  const auto index = static_cast<size_t>(type);
  return kTypes[index < kTypes.size() ? index : 0];
}

SharedBytes AllocateBytes(size_t size) {
  // Not aligned_alloc: its leftovers fragment the heap, so that freed
  // activations are not reused and memory creeps up with each sample.
  constexpr size_t kCacheLine = 64;
  size_t space = size + kCacheLine;
  auto owner = std::make_shared_for_overwrite<char[]>(space);
  void* start = owner.get();
  std::align(kCacheLine, size, start, space);
  return {{static_cast<const char*>(start), size}, std::move(owner)};
}

}  // namespace

std::string DTypeName(DType type) { return std::string(FactsOf(type).name); }

int BitWidth(DType type) { return FactsOf(type).bits; }

bool IsFloat(DType type) {
  return type == DType::kFloat32 || type == DType::kFloat64 ||
         type == DType::kFloat16 || type == DType::kBfloat16;
}

bool IsInteger(DType type) {
  return (type >= DType::kUint8 && type <= DType::kInt64) ||
         type == DType::kUint32 || type == DType::kUint64;
}

int64_t ElementCount(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1},
                         std::multiplies<>());
}

std::string ShapeText(std::span<const int64_t> shape) {
  const auto format = [](std::string* text, int64_t size) {
    absl::StrAppend(text, size < 0 ? "?" : absl::StrCat(size));
  };
  return absl::StrCat("[", absl::StrJoin(shape, ", ", format), "]");
}

absl::StatusOr<uint64_t> CheckedByteSize(DType type,
                                         std::span<const int64_t> shape) {
  uint64_t bits = type == DType::kString ? 32 : BitWidth(type);
  if (bits == 0) {
    return Invalid("has the unknown element type ", type);
  }
  if (shape.size() > kMaxTensorRank) {
    return Invalid("has ", shape.size(), " axes, over the limit of ",
                   kMaxTensorRank);
  }
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) {
      return Invalid("has an axis of negative size, ", size);
    }
    // An empty axis is skipped so that the others' product is checked too.
    empty |= size == 0;
    if (size > 0 && (__builtin_mul_overflow(bits, size, &bits) ||
                     bits > kMaxTensorBytes * 8)) {
      return Invalid("has the shape ", ShapeText(shape), ", over the limit of ",
                     kMaxTensorBytes / kGiB, " GiB for one tensor");
    }
  }
  return empty ? 0 : (bits + 7) / 8;
}

AxisView::AxisView(std::span<const int64_t> shape, std::optional<int> axis) {
  if (!axis) {
    inner = ElementCount(shape);
    return;
  }
  outer = ElementCount(shape.first(*axis));
  length = shape[*axis];
  inner = ElementCount(shape.subspan(*axis + 1));
}

Tensor::Tensor(DType type, Shape shape, SharedBytes bytes)
    : type_(type), shape_(std::move(shape)), bytes_(std::move(bytes)) {
  const auto alignment = std::clamp(BitWidth(type) / 8, 1, 8);
  if (reinterpret_cast<uintptr_t>(data()) % alignment != 0) {
    const SharedBytes source =
        std::exchange(bytes_, AllocateBytes(bytes_.size()));
    std::memcpy(data(), source.view().data(), source.size());
  }
}

Tensor Tensor::Allocate(DType type, Shape shape) {
  const size_t size = ((ElementCount(shape) * BitWidth(type)) + 7) / 8;
  return {type, std::move(shape), AllocateBytes(size)};
}

Tensor Tensor::Zeros(Shape shape, DType type) {
  Tensor zeros = Allocate(type, std::move(shape));
  std::memset(zeros.data(), 0, zeros.bytes().size());
  return zeros;
}

Tensor Tensor::OfStrings(Shape shape, std::span<const std::string> values) {
  std::string bytes;
  for (const std::string& value : values) {
    const auto length = static_cast<uint32_t>(value.size());
    bytes.append(reinterpret_cast<const char*>(&length), sizeof(length));
    bytes.append(value);
  }
  return {DType::kString, std::move(shape), SharedBytes(std::move(bytes))};
}

std::vector<std::string> Tensor::Strings() const {
  std::vector<std::string> strings;
  std::string_view rest = bytes();
  uint32_t length = 0;
  while (std::ssize(strings) < size() && rest.size() >= sizeof(length)) {
    std::memcpy(&length, rest.data(), sizeof(length));
    rest.remove_prefix(sizeof(length));
    if (length > rest.size()) break;
    strings.emplace_back(rest.substr(0, length));
    rest.remove_prefix(length);
  }
  return strings;
}

Tensor Tensor::Reshaped(Shape shape) const {
  return {type_, std::move(shape), bytes_};
}

Tensor Tensor::Rows(int64_t first, int64_t count) const {
  const size_t row_bytes = bytes_.size() / shape_[0];
  Shape shape = shape_;
  shape[0] = count;
  return {type_, std::move(shape),
          bytes_.Slice(first * row_bytes, count * row_bytes)};
}

}  // namespace quantd
