// Reads the input_N.pb files of ONNX's test data.
#include <algorithm>
#include <string>
#include <string_view>

#include "absl/status/status_macros.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/onnx_fields.h"
#include "client/cpp/data/onnx_reader.h"
#include "client/cpp/data/wire.h"
#include "common/limits.h"

namespace quantd {
namespace {

// Appends the elements, from whichever field holds them, and counts them.
absl::StatusOr<uint64_t> AppendElements(std::string_view tensor,
                                        v1::DataType type, File& spool) {
  const int width = BytesPerElement(type);
  const uint64_t start = spool.size();
  uint64_t strings = 0;
  RETURN_IF_ERROR(ForEachField(
      tensor, [&](int number, std::string_view payload) -> absl::Status {
        std::string converted;
        if (type == v1::DATA_TYPE_STRING) {
          if (number != kTensorStringData) return absl::OkStatus();
          ++strings;
          AppendStringElement(payload, converted);
        } else if (number == kTensorRawData || number == kTensorFloatData ||
                   number == kTensorDoubleData) {
          return spool.Append(payload);
        } else if (number == kTensorInt32Data || number == kTensorInt64Data ||
                   number == kTensorUint64Data) {
          RETURN_IF_ERROR(ForEachVarint(payload, [&](int64_t value) {
            converted.append(reinterpret_cast<const char*>(&value), width);
          }));
        }
        return spool.Append(converted);
      }));
  if (type == v1::DATA_TYPE_STRING) return strings;
  const uint64_t bytes = spool.size() - start;
  if (bytes % width != 0) return BadInput("the data ends within an element");
  return bytes / width;
}

absl::StatusOr<SpooledArray> CopyTensor(std::string_view tensor, File& spool) {
  ASSIGN_OR_RETURN(const int64_t type, FindInteger(tensor, kTensorDataType));
  SpooledArray array{.type = KnownType(type)};
  if (array.type == v1::DATA_TYPE_UNSPECIFIED) {
    return BadInput("ONNX's element type ", type, " is not supported");
  }
  RETURN_IF_ERROR(ForEachField(tensor, kTensorDims, [&](std::string_view dims) {
    return ForEachVarint(
        dims, [&](int64_t extent) { array.shape.push_back(extent); });
  }));
  const int width = std::max(BytesPerElement(array.type), 1);
  ASSIGN_OR_RETURN(const uint64_t bytes, CheckedArrayBytes(array.shape, width));
  ASSIGN_OR_RETURN(array.offset, StartArray(spool));
  ASSIGN_OR_RETURN(const uint64_t count,
                   AppendElements(tensor, array.type, spool));
  if (count != bytes / width) {
    return BadInput("the shape ", DimensionsText(array.shape), " takes ",
                    bytes / width, " elements, and the file holds ", count);
  }
  array.bytes = spool.size() - array.offset;
  return array;
}

}  // namespace

absl::StatusOr<StoredArray> TensorProtoArray(
    const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapInput(path, kMaxOnnxFileBytes));
  ASSIGN_OR_RETURN(
      const std::string_view name,
      Within("not an ONNX tensor", FindField(bytes.view(), kTensorName)));
  return StoredArray{std::string(name), [bytes](File& spool) {
                       return CopyTensor(bytes.view(), spool);
                     }};
}

}  // namespace quantd
