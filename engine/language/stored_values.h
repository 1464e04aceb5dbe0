#ifndef QUANTD_ENGINE_LANGUAGE_STORED_VALUES_H_
#define QUANTD_ENGINE_LANGUAGE_STORED_VALUES_H_

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "engine/language/trunk.h"
#include "engine/plan/tensor_file.h"

namespace quantd {

// What all the windows of a walk may hold in memory. The rest goes to files.
inline constexpr uint64_t kMostWalkBytes = uint64_t{768} << 20;

inline uint64_t BytesIn(const Trunk::Values& values) {
  uint64_t bytes = 0;
  for (const auto& [number, value] : values) {
    bytes += value.tensor.bytes().size();
  }
  return bytes;
}

// Adds the values under `prefix`. False if one cannot be stored.
inline bool AddValues(std::string_view prefix, const Trunk::Values& values,
                      TensorFile& file) {
  return std::ranges::all_of(values, [&](const auto& entry) {
    file[absl::StrCat(prefix, entry.first)] = entry.second.tensor;
    return FitsTensorFile(entry.second.tensor.type());
  });
}

inline Trunk::Values ValuesIn(const TensorFile& file, std::string_view prefix) {
  Trunk::Values values;
  for (const auto& [name, tensor] : file) {
    std::string_view rest = name;
    int number = 0;
    if (absl::ConsumePrefix(&rest, prefix) && absl::SimpleAtoi(rest, &number)) {
      values[number] = {tensor};
    }
  }
  return values;
}

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_STORED_VALUES_H_
