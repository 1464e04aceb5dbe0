#include "client/cpp/data/array.h"

#include <algorithm>
#include <bit>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "client/cpp/data/errors.h"
#include "common/limits.h"

namespace quantd {

static_assert(std::endian::native == std::endian::little);

absl::StatusOr<uint64_t> StartArray(File& spool) {
  const uint64_t padding = -spool.size() % kSpoolAlignment;
  RETURN_IF_ERROR(spool.Append(std::string(padding, '\0')));
  return spool.size();
}

void AppendStringElement(std::string_view element, std::string& bytes) {
  const auto length = static_cast<uint32_t>(element.size());
  bytes.append(reinterpret_cast<const char*>(&length), sizeof length);
  bytes.append(element);
}

int BytesPerElement(v1::DataType type) {
  switch (type) {
    case v1::DATA_TYPE_BOOL:
    case v1::DATA_TYPE_INT8:
    case v1::DATA_TYPE_UINT8:
      return 1;
    case v1::DATA_TYPE_BFLOAT16:
    case v1::DATA_TYPE_FLOAT16:
    case v1::DATA_TYPE_INT16:
    case v1::DATA_TYPE_UINT16:
      return 2;
    case v1::DATA_TYPE_FLOAT32:
    case v1::DATA_TYPE_INT32:
    case v1::DATA_TYPE_UINT32:
      return 4;
    case v1::DATA_TYPE_FLOAT64:
    case v1::DATA_TYPE_INT64:
    case v1::DATA_TYPE_UINT64:
      return 8;
    default:
      return 0;
  }
}

absl::StatusOr<uint64_t> CheckedArrayBytes(const Dimensions& shape,
                                           uint64_t element_bytes) {
  if (shape.size() > kMaxTensorRank) {
    return BadInput("the array has ", shape.size(), " axes; the limit is ",
                    kMaxTensorRank);
  }
  // Empty axes count as 1 here, so that no product of the others overflows.
  uint64_t bytes = element_bytes;
  for (const int64_t extent : shape) {
    if (extent < 0) {
      return BadInput("the shape ", DimensionsText(shape), " is negative");
    }
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(extent, 1), &bytes) ||
        bytes > kMaxTensorBytes) {
      return BadInput("an array of shape ", DimensionsText(shape),
                      " is over the limit of ", kMaxTensorBytes / kGiB, " GiB");
    }
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

std::string DimensionsText(const Dimensions& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

}  // namespace quantd
