#ifndef QUANTD_ENGINE_BASE_INVALID_H_
#define QUANTD_ENGINE_BASE_INVALID_H_

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace quantd {

// A fault in the request.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

}  // namespace quantd

#endif  // QUANTD_ENGINE_BASE_INVALID_H_
