#include "engine/config/option_fields.h"

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"

namespace quantd {

Scope ScopeOf(const OptionField& field) {
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, field.name()) > 0;
  };
  if (among({"precision", "fallback", "nbit_input", "nbit_weight",
             "dtype_input", "dtype_weight", "dtype_float", "symmetric",
             "per_channel", "weight_scale", "weight_block_size",
             "dynamic_range", "calibrate_mode", "global_scale",
             "percentile"})) {
    return Scope::kLayer;
  }
  if (among({"format", "do_simulation", "rounding", "round_for_shift",
             "partition_conversions"})) {
    return Scope::kRealize;
  }
  if (among({"min_sqnr", "min_sqnr_off", "max_drop", "atol", "rtol", "err_rate",
             "repeat", "warm_up", "random_batches", "task", "task_outputs",
             "require"})) {
    return Scope::kCheck;
  }
  return among({"sensitivity", "calibrate_chunk_by"}) ? Scope::kJob
                                                      : Scope::kPlan;
}

std::vector<const OptionField*> FieldsSetIn(const v1::Options& options) {
  std::vector<const OptionField*> fields;
  v1::Options::GetReflection()->ListFields(options, &fields);
  return fields;
}

absl::Status CheckKnown(v1::Options& options) {
  if (!options.unknown_fields().empty()) {
    return Invalid("unknown option with field number ",
                   options.unknown_fields().field(0).number(),
                   "; is the client newer than this server?");
  }
  const auto& reflection = *v1::Options::GetReflection();
  for (const OptionField* field : FieldsSetIn(options)) {
    const auto* known = field->enum_type();
    if (!known) continue;
    const int value = reflection.GetEnumValue(options, field);
    if (value == 0) reflection.ClearField(&options, field);
    if (known->FindValueByNumber(value)) continue;
    std::string choices;
    for (int i = 1; i < known->value_count(); ++i) {
      absl::StrAppend(&choices, " ", known->value(i)->name());
    }
    return Invalid("option ", field->name(), " is ", value, "; expected one of",
                   choices);
  }
  for (v1::Override& entry : *options.mutable_overrides()) {
    RETURN_IF_ERROR(CheckKnown(*entry.mutable_options()));
  }
  return absl::OkStatus();
}

void FillIn(const v1::Options& defaults, v1::Options& options) {
  v1::Options filled = defaults;
  // Merging alone would join two lists.
  for (const OptionField* field : FieldsSetIn(options)) {
    v1::Options::GetReflection()->ClearField(&filled, field);
  }
  filled.MergeFrom(options);
  options = std::move(filled);
}

v1::Options Only(const OptionField& field, v1::Options options) {
  for (const OptionField* other : FieldsSetIn(options)) {
    if (other != &field) {
      v1::Options::GetReflection()->ClearField(&options, other);
    }
  }
  return options;
}

}  // namespace quantd
