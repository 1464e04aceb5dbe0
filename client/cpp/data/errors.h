#ifndef QUANTD_CLIENT_CPP_DATA_ERRORS_H_
#define QUANTD_CLIENT_CPP_DATA_ERRORS_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace quantd {

// A fault in what the user gave.
template <typename... Parts>
absl::Status BadInput(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Puts "place: " before an error's message.
inline absl::Status Within(std::string_view place, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(place, ": ", status.message())};
}

template <typename T>
absl::StatusOr<T> Within(std::string_view place, absl::StatusOr<T> result) {
  if (result.ok()) return result;
  return Within(place, result.status());
}

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_ERRORS_H_
