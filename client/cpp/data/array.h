// Every reader copies its arrays into one temporary file, the spool, in the
// layout of the API's Tensor. Cutting and uploading then deal in offsets, and
// no data set is ever in memory.
#ifndef QUANTD_CLIENT_CPP_DATA_ARRAY_H_
#define QUANTD_CLIENT_CPP_DATA_ARRAY_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/data/file.h"
#include "quantd/v1/data.pb.h"

namespace quantd {

using Dimensions = std::vector<int64_t>;

// Row-major, little-endian elements at a place in a spool.
struct SpooledArray {
  v1::DataType type = v1::DATA_TYPE_UNSPECIFIED;
  Dimensions shape;
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

// An array that has been found in a file but not read, so that one which the
// model does not take costs nothing and cannot be at fault.
struct StoredArray {
  std::string name;  // Empty if it has none.
  std::function<absl::StatusOr<SpooledArray>(File& spool)> copy_to;
};

// Arrays start at multiples of this, so that the engine can use them in place.
inline constexpr uint64_t kSpoolAlignment = 64;

// Pads the spool, and returns the offset of the next byte appended.
absl::StatusOr<uint64_t> StartArray(File& spool);

// Appends one element of a DATA_TYPE_STRING array.
void AppendStringElement(std::string_view element, std::string& bytes);

// 0 for strings, and for types that the API does not have.
int BytesPerElement(v1::DataType type);

// The size of an array, if it is within the limits on rank and size.
absl::StatusOr<uint64_t> CheckedArrayBytes(const Dimensions& shape,
                                           uint64_t element_bytes);

// Such as "[1, 3, 224, 224]".
std::string DimensionsText(const Dimensions& shape);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_ARRAY_H_
