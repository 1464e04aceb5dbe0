// The names that quantd gives to what it stores. It lists, and so deletes,
// nothing by any other name.
#ifndef QUANTD_SERVER_STORE_NAMES_H_
#define QUANTD_SERVER_STORE_NAMES_H_

#include <cstddef>
#include <string_view>

#include "server/tenant.h"

namespace quantd {

// The one file in a cluster's folder for a job.
inline constexpr char kRecordName[] = "record";

using NameTest = bool (*)(std::string_view);

template <size_t Digits>
bool IsHex(std::string_view name) {
  return name.size() == Digits &&
         name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

inline bool IsSha256(std::string_view name) { return IsHex<64>(name); }

// Of a job or a draft.
inline bool IsId(std::string_view name) { return IsHex<32>(name); }

inline bool IsTenantName(std::string_view name) {
  return Tenant::Named(name).ok();
}

// SHA256-SIZE.
inline bool IsUploadName(std::string_view name) {
  return name.size() > 65 && IsSha256(name.substr(0, 64)) && name[64] == '-' &&
         name.find_first_not_of("0123456789", 65) == std::string_view::npos;
}

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_NAMES_H_
