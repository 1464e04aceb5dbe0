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
  // By the twin, until it is compared.
  absl::flat_hash_map<std::string, Value> expected;
  for (const auto& [value, twin] : twins) expected[twin];
  const auto keep = [&](const std::string& name, const Value& value) {
    const auto slot = expected.find(name);
    if (slot != expected.end() && slot->second.empty()) slot->second = value;
    return observer ? observer(name, value) : absl::OkStatus();
  };
  // It runs only as far ahead as it must, so that few values are held.
  ASSIGN_OR_RETURN(const Executor::Stepper advance,
                   first.Begin(std::move(first_inputs), keep));
  absl::StatusOr<bool> has_more = true;

  TwinDifferences differences;
  const auto compare = [&](const std::string& name, const Value& value) {
    const auto twin = twins.find(name);
    const auto slot =
        twin == twins.end() ? expected.end() : expected.find(twin->second);
    if (slot == expected.end()) return absl::OkStatus();
    while (slot->second.empty() && has_more.value_or(false)) {
      has_more = advance();
    }
    if (slot->second.tensor.type() == DType::kFloat32 &&
        value.tensor.type() == DType::kFloat32) {
      differences[name] = Compare(slot->second, value);
    }
    expected.erase(slot);
    return absl::OkStatus();
  };
  const auto outputs = second.Run(std::move(second_inputs), compare);
  while (has_more.value_or(false)) has_more = advance();
  RETURN_IF_ERROR(has_more.status());
  if (!outputs.ok()) {
    return absl::InternalError(
        absl::StrCat("the quantized model fails in the executor: ",
                     outputs.status().message()));
  }
  return differences;
}

}  // namespace quantd
