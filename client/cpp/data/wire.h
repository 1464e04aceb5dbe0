// Walks protobuf's wire format in place. Generated code would copy a model's
// weights, known fields or not; this steps over them without touching them.
#ifndef QUANTD_CLIENT_CPP_DATA_WIRE_H_
#define QUANTD_CLIENT_CPP_DATA_WIRE_H_

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace quantd {

// Visits each field with its number and its payload. The payload of a scalar is
// its encoding, so a repeated field reads the same whether packed or not.
// Requires a message of less than 2 GiB.
absl::Status ForEachField(
    std::string_view message,
    absl::FunctionRef<absl::Status(int, std::string_view)> visit);

// Visits the payload of each field that has this number.
absl::Status ForEachField(
    std::string_view message, int number,
    absl::FunctionRef<absl::Status(std::string_view)> visit);

absl::Status ForEachVarint(std::string_view payload,
                           absl::FunctionRef<void(int64_t)> visit);

// The payload of the last field with this number; empty if there is none.
absl::StatusOr<std::string_view> FindField(std::string_view message,
                                           int number);

// The value of an integer field; `absent` if there is none.
absl::StatusOr<int64_t> FindInteger(std::string_view message, int number,
                                    int64_t absent = 0);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_WIRE_H_
