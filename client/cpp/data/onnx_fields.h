// Numbers from onnx.proto, for readers that walk the wire format.
#ifndef QUANTD_CLIENT_CPP_DATA_ONNX_FIELDS_H_
#define QUANTD_CLIENT_CPP_DATA_ONNX_FIELDS_H_

#include <cstdint>
#include <utility>

#include "quantd/v1/data.pb.h"

namespace quantd {

// Each field is named after its message.
inline constexpr int kModelGraph = 7;
inline constexpr int kGraphInitializer = 5;
inline constexpr int kGraphInput = 11;
inline constexpr int kGraphOutput = 12;
inline constexpr int kGraphSparseInitializer = 15;
inline constexpr int kSparseValues = 1;
inline constexpr int kValueName = 1;
inline constexpr int kValueType = 2;
inline constexpr int kTypeTensor = 1;
inline constexpr int kTensorTypeElement = 1;
inline constexpr int kTensorTypeShape = 2;
inline constexpr int kShapeDimension = 1;
inline constexpr int kDimensionValue = 1;
inline constexpr int kEntryKey = 1;
inline constexpr int kEntryValue = 2;
inline constexpr int kTensorDims = 1;
inline constexpr int kTensorDataType = 2;
inline constexpr int kTensorFloatData = 4;
inline constexpr int kTensorInt32Data = 5;
inline constexpr int kTensorStringData = 6;
inline constexpr int kTensorInt64Data = 7;
inline constexpr int kTensorName = 8;
inline constexpr int kTensorRawData = 9;
inline constexpr int kTensorDoubleData = 10;
inline constexpr int kTensorUint64Data = 11;
inline constexpr int kTensorExternalData = 13;
inline constexpr int kTensorDataLocation = 14;

// Unspecified for an element type that the API lacks.
inline v1::DataType KnownType(int64_t number) {
  return std::in_range<int>(number) && v1::DataType_IsValid(number)
             ? static_cast<v1::DataType>(number)
             : v1::DATA_TYPE_UNSPECIFIED;
}

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_ONNX_FIELDS_H_
