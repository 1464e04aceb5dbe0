#include "client/cli/config_file.h"

#include <set>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "client/cli/option_values.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/file.h"
#include "client/cpp/data/text.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"

namespace quantd {
namespace {

using google::protobuf::Struct;
using google::protobuf::Value;

constexpr uint64_t kMaxConfigBytes = 16 << 20;

absl::Status SetFromObject(const Struct& object, v1::Options& options);

absl::Status SetFromScalar(const OptionField& field, const Value& value,
                           v1::Options& options) {
  if (value.has_string_value()) {
    return SetOption(field, value.string_value(), options);
  }
  if (value.has_bool_value()) {
    return SetOption(field, value.bool_value() ? "true" : "false", options);
  }
  if (!value.has_number_value()) return BadInput("expected a single value");
  if (field.enum_type() != nullptr) {  // Protobuf's JSON allows the number.
    for (int index = 0; index < field.enum_type()->value_count(); ++index) {
      const auto& known = *field.enum_type()->value(index);
      if (known.number() != value.number_value()) continue;
      return SetOption(field, known.name(), options);
    }
  }
  return SetOption(field, absl::StrFormat("%.17g", value.number_value()),
                   options);
}

// Takes [...], protobuf's {"values": [...]}, or what the flag takes.
absl::Status SetFromList(const OptionField& field, const Value& value,
                         v1::Options& options) {
  v1::Options::GetReflection()->MutableMessage(&options, &field);
  if (value.has_struct_value()) {
    for (const auto& [key, items] : value.struct_value().fields()) {
      if (key != "values") return BadInput("expected a list");
      RETURN_IF_ERROR(SetFromList(field, items, options));
    }
    return absl::OkStatus();
  }
  if (!value.has_list_value()) return SetFromScalar(field, value, options);
  for (const Value& item : value.list_value().values()) {
    RETURN_IF_ERROR(SetFromScalar(field, item, options));
  }
  return absl::OkStatus();
}

absl::Status AddOverrides(const Value& list, v1::Options& options) {
  absl::Status malformed =
      BadInput(R"(expected a list of {"nodes": "...", "options": {...}})");
  if (!list.has_list_value()) return malformed;
  for (const Value& item : list.list_value().values()) {
    if (!item.has_struct_value()) return malformed;
    v1::Override& added = *options.add_overrides();
    for (const auto& [key, value] : item.struct_value().fields()) {
      if (key == "nodes" && value.has_string_value()) {
        added.set_nodes(value.string_value());
      } else if (key == "options" && value.has_struct_value()) {
        RETURN_IF_ERROR(
            SetFromObject(value.struct_value(), *added.mutable_options()));
      } else {
        return malformed;
      }
    }
  }
  return absl::OkStatus();
}

absl::Status SetFromObject(const Struct& object, v1::Options& options) {
  // The keys come in no order, so none may depend on another's turn.
  std::set<std::string_view> seen;
  for (const auto& [key, value] : object.fields()) {
    ASSIGN_OR_RETURN(const OptionField* field, FindOption(key));
    if (value.has_null_value()) continue;
    const auto* oneof = field->real_containing_oneof();
    const std::string_view slot = oneof ? oneof->name() : field->name();
    if (!seen.insert(slot).second) return BadInput(slot, " is given twice");
    if (field->number() == v1::Options::kOverridesFieldNumber) {
      RETURN_IF_ERROR(Within(key, AddOverrides(value, options)));
    } else if (IsList(*field)) {
      RETURN_IF_ERROR(Within(key, SetFromList(*field, value, options)));
    } else {
      RETURN_IF_ERROR(Within(key, SetFromScalar(*field, value, options)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status SetFromConfig(const std::string& path, v1::Options& options) {
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapInput(path, kMaxConfigBytes));
  Struct object;
  const absl::Status parsed = google::protobuf::json::JsonStringToMessage(
      DecodeTextFile(bytes.view()), &object);
  if (!parsed.ok()) return BadInput(parsed.message());
  return SetFromObject(object, options);
}

}  // namespace quantd
