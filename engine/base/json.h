#ifndef QUANTD_ENGINE_BASE_JSON_H_
#define QUANTD_ENGINE_BASE_JSON_H_

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "google/protobuf/struct.pb.h"

namespace quantd {

using Json = google::protobuf::Value;

// The member of that name, or an empty value.
inline const Json& Member(const Json& object, std::string_view name) {
  const auto& members = object.struct_value().fields();
  const auto found = members.find(name);
  return found == members.end() ? Json::default_instance() : found->second;
}
inline const Json& Member(const Json& object, std::string_view outer,
                          std::string_view name) {
  return Member(Member(object, outer), name);
}

// Those of a list, or the one that the value is. Negative ones become -1.
inline std::vector<int64_t> WholeNumbersIn(const Json& value) {
  std::vector<int64_t> numbers;
  const auto add = [&](const Json& element) {
    if (!element.has_number_value()) return;
    numbers.push_back(
        static_cast<int64_t>(std::clamp(element.number_value(), -1.0, 1e18)));
  };
  add(value);
  std::ranges::for_each(value.list_value().values(), add);
  return numbers;
}

}  // namespace quantd

#endif  // QUANTD_ENGINE_BASE_JSON_H_
