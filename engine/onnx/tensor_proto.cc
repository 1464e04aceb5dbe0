#include "engine/onnx/tensor_proto.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace quantd {
namespace {

template <typename... Parts>
absl::Status InvalidTensor(const onnx::TensorProto& proto,
                           const Parts&... parts) {
  return absl::InvalidArgumentError(
      absl::StrCat("tensor '", proto.name(), "' ", parts...));
}

absl::StatusOr<SharedBytes> ExternalBytes(const onnx::TensorProto& proto,
                                          uint64_t size,
                                          const ExternalData& external_data) {
  std::string location;
  uint64_t offset = 0;
  uint64_t length = size;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if ((entry.key() == "offset" &&
         !absl::SimpleAtoi(entry.value(), &offset)) ||
        (entry.key() == "length" &&
         !absl::SimpleAtoi(entry.value(), &length))) {
      return InvalidTensor(proto, "has the external ", entry.key(), " '",
                           entry.value(), "', which is not a count of bytes");
    }
  }
  const auto file = external_data.find(location);
  if (file == external_data.end()) {
    return InvalidTensor(proto, "is stored in '", location,
                         "', which did not come with the model");
  }
  if (offset > file->second.size() || length > file->second.size() - offset) {
    return InvalidTensor(proto, "needs ", length, " bytes at offset ", offset,
                         " of '", location, "', which has only ",
                         file->second.size(), ". Is the file truncated?");
  }
  return file->second.Slice(offset, length);
}

// The low `width` bytes of each value. ONNX widens small types to list them.
template <typename Values>
std::string Narrow(const Values& values, size_t width) {
  std::string bytes;
  for (const auto value : values) {
    bytes.append(reinterpret_cast<const char*>(&value),
                 std::min(width, sizeof(value)));
  }
  return bytes;
}

std::string TakeInlineBytes(onnx::TensorProto& proto, DType type) {
  if (proto.has_raw_data()) return std::move(*proto.mutable_raw_data());
  const size_t width = std::max(1, BitWidth(type) / 8);
  return absl::StrCat(
      Narrow(proto.float_data(), width), Narrow(proto.double_data(), width),
      Narrow(proto.int32_data(), width), Narrow(proto.int64_data(), width),
      Narrow(proto.uint64_data(), width));
}

void Describe(const Tensor& tensor, onnx::TensorProto& proto) {
  // Swapping frees the old elements; clearing would keep their memory.
  onnx::TensorProto described;
  if (proto.has_name()) described.set_name(proto.name());
  described.set_data_type(static_cast<int32_t>(tensor.type()));
  described.mutable_dims()->Assign(tensor.shape().begin(),
                                   tensor.shape().end());
  proto.Swap(&described);
}

}  // namespace

absl::StatusOr<Tensor> TakeTensor(onnx::TensorProto& proto,
                                  const ExternalData& external_data) {
  const auto type = static_cast<DType>(proto.data_type());
  Shape shape(proto.dims().begin(), proto.dims().end());
  const absl::StatusOr<uint64_t> size = CheckedByteSize(type, shape);
  if (!size.ok()) return InvalidTensor(proto, size.status().message());

  if (type == DType::kString) {
    if (proto.string_data_size() != ElementCount(shape)) {
      return InvalidTensor(proto, "has the shape ", ShapeText(shape), " but ",
                           proto.string_data_size(), " strings");
    }
    const std::vector<std::string> strings(proto.string_data().begin(),
                                           proto.string_data().end());
    return Tensor::OfStrings(std::move(shape), strings);
  }
  SharedBytes bytes;
  if (IsExternal(proto)) {
    ASSIGN_OR_RETURN(bytes, ExternalBytes(proto, *size, external_data));
  } else {
    bytes = SharedBytes(TakeInlineBytes(proto, type));
  }
  if (bytes.size() != *size) {
    return InvalidTensor(proto, "is ", DTypeName(type), ShapeText(shape),
                         ", which takes ", *size, " bytes, but holds ",
                         bytes.size());
  }
  return Tensor(type, std::move(shape), std::move(bytes));
}

absl::StatusOr<Tensor> TakeTensor(onnx::SparseTensorProto& proto,
                                  const ExternalData& external_data) {
  ASSIGN_OR_RETURN(const Tensor values,
                   TakeTensor(*proto.mutable_values(), external_data));
  ASSIGN_OR_RETURN(const Tensor indices,
                   TakeTensor(*proto.mutable_indices(), external_data));
  const Shape shape(proto.dims().begin(), proto.dims().end());
  const absl::StatusOr<uint64_t> size = CheckedByteSize(values.type(), shape);
  if (!size.ok()) return InvalidTensor(proto.values(), size.status().message());

  // An index is either one flat offset or one coordinate for each axis.
  const Shape extents =
      indices.rank() == 1 ? Shape{ElementCount(shape)} : shape;
  const int width = BitWidth(values.type()) / 8;
  if (indices.type() != DType::kInt64 || width == 0 || *size == 0 ||
      indices.size() != values.size() * std::ssize(extents)) {
    return InvalidTensor(proto.values(),
                         "has sparse indices that do not fit it");
  }
  Tensor dense = Tensor::Zeros(shape, values.type());
  auto coordinate = indices.values<int64_t>().begin();
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t offset = 0;
    for (const int64_t extent : extents) {
      if (*coordinate < 0 || *coordinate >= extent) {
        return InvalidTensor(proto.values(), "has a sparse index out of range");
      }
      offset = (offset * extent) + *coordinate++;
    }
    std::memcpy(&dense.mutable_values<char>()[offset * width],
                &values.bytes()[i * width], width);
  }
  return dense;
}

void WriteTensor(const Tensor& tensor, onnx::TensorProto& proto) {
  Describe(tensor, proto);
  if (tensor.type() != DType::kString) {
    proto.set_raw_data(tensor.bytes());
    return;
  }
  for (std::string& text : tensor.Strings()) {
    proto.add_string_data(std::move(text));
  }
}

void WriteExternalTensor(const Tensor& tensor, const std::string& location,
                         uint64_t offset, onnx::TensorProto& proto) {
  Describe(tensor, proto);
  proto.set_data_location(onnx::TensorProto::EXTERNAL);
  const auto add = [&](const char* key, const std::string& value) {
    onnx::StringStringEntryProto& entry = *proto.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  };
  add("location", location);
  add("offset", absl::StrCat(offset));
  add("length", absl::StrCat(tensor.bytes().size()));
}

}  // namespace quantd
