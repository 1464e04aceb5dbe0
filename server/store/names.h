// The names that quantd gives to what it stores. It lists, and so deletes,
// nothing by any other name.
#ifndef QUANTD_SERVER_STORE_NAMES_H_
#define QUANTD_SERVER_STORE_NAMES_H_

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_split.h"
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

// Of a file in a job's scratch folder. A worker chooses it.
inline bool IsCheckpointName(std::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '.';
  };
  return !name.empty() && name.size() <= 128 && name.front() != '.' &&
         std::ranges::all_of(name, allowed);
}

// The parts of a key, if it has one for each test and they pass. Else none.
inline std::vector<std::string> PartsOfKey(
    std::string_view key, std::initializer_list<NameTest> tests) {
  std::vector<std::string> parts = absl::StrSplit(key, '/');
  const auto passes = [](NameTest test, const std::string& part) {
    return test(part);
  };
  if (!std::ranges::equal(tests, parts, passes)) parts.clear();
  return parts;
}

inline bool IsAnyName(std::string_view /*name*/) { return true; }

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_NAMES_H_
