#ifndef QUANTD_TESTS_STATUS_MATCHERS_H_
#define QUANTD_TESTS_STATUS_MATCHERS_H_

#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"

namespace quantd {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches a Status or StatusOr by its code and a matcher of its message.
MATCHER_P2(FailsWith, code, message, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << "is " << status;
  return status.code() == code &&
         testing::Value(std::string(status.message()), message);
}

// The value of a result that must be OK.
template <typename T>
T Must(absl::StatusOr<T> result) {
  CHECK_OK(result);
  return *std::move(result);
}

}  // namespace quantd

#endif  // QUANTD_TESTS_STATUS_MATCHERS_H_
