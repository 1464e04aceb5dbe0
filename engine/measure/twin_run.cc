#include "engine/measure/twin_run.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace quantd {

absl::StatusOr<TwinDifferences> RunTwins(const Executor& first,
                                         std::vector<Value> first_inputs,
                                         const Executor& second,
                                         std::vector<Value> second_inputs,
                                         const Twins& twins,
                                         const Observer& observer) {
  absl::flat_hash_map<std::string, Value> expected;
  for (const auto& [value, twin] : twins) expected[twin];
  const auto keep = [&](const std::string& name, const Value& value) {
    const auto slot = expected.find(name);
    if (slot != expected.end() && slot->second.empty() &&
        value.tensor.type() == DType::kFloat32) {
      slot->second = value;
    }
    return observer ? observer(name, value) : absl::OkStatus();
  };
  RETURN_IF_ERROR(first.Run(std::move(first_inputs), keep).status());

  TwinDifferences differences;
  const auto compare = [&](const std::string& name, const Value& value) {
    const auto twin = twins.find(name);
    if (twin == twins.end()) return absl::OkStatus();
    const Value wanted = std::exchange(expected[twin->second], {});
    if (!wanted.empty() && value.tensor.type() == DType::kFloat32) {
      differences[name] = Compare(wanted, value);
    }
    return absl::OkStatus();
  };
  if (const auto outputs = second.Run(std::move(second_inputs), compare);
      !outputs.ok()) {
    return absl::InternalError(
        absl::StrCat("the quantized model fails in the executor: ",
                     outputs.status().message()));
  }
  return differences;
}

}  // namespace quantd
