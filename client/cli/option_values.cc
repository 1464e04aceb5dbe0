#include "client/cli/option_values.h"

#include <cmath>
#include <cstdint>
#include <limits>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"

namespace quantd {
namespace {

using google::protobuf::EnumDescriptor;
using google::protobuf::Message;

std::string Underscored(std::string_view text) {
  return absl::StrReplaceAll(text, {{"-", "_"}});
}

absl::Status Expected(std::string_view what, std::string_view text) {
  return BadInput("expected ", what, ", but got ", Quoted(text));
}

template <typename Integer>
absl::StatusOr<Integer> ParseInteger(std::string_view text) {
  using Limits = std::numeric_limits<Integer>;
  Integer number = 0;
  if (absl::SimpleAtoi(text, &number)) return number;
  return Expected(absl::StrCat("a whole number from ", Limits::min(), " to ",
                               Limits::max()),
                  text);
}

// Sets a field that is no message, or appends to it if it is repeated.
absl::Status SetScalar(const OptionField& field, std::string_view text,
                       Message& message) {
  const google::protobuf::Reflection& fields = *message.GetReflection();
  switch (field.cpp_type()) {
    case OptionField::CPPTYPE_BOOL: {
      bool value = false;
      if (!absl::SimpleAtob(text, &value)) {
        return Expected("true or false", text);
      }
      fields.SetBool(&message, &field, value);
      return absl::OkStatus();
    }
    case OptionField::CPPTYPE_INT32: {
      ASSIGN_OR_RETURN(const int32_t value, ParseInteger<int32_t>(text));
      fields.SetInt32(&message, &field, value);
      return absl::OkStatus();
    }
    case OptionField::CPPTYPE_UINT32: {
      ASSIGN_OR_RETURN(const uint32_t value, ParseInteger<uint32_t>(text));
      field.is_repeated() ? fields.AddUInt32(&message, &field, value)
                          : fields.SetUInt32(&message, &field, value);
      return absl::OkStatus();
    }
    case OptionField::CPPTYPE_DOUBLE: {
      double value = 0;
      if (!absl::SimpleAtod(text, &value) || !std::isfinite(value)) {
        return Expected("a number", text);
      }
      fields.SetDouble(&message, &field, value);
      return absl::OkStatus();
    }
    case OptionField::CPPTYPE_ENUM: {
      ASSIGN_OR_RETURN(const int value, ParseEnum(*field.enum_type(), text));
      fields.SetEnumValue(&message, &field, value);
      return absl::OkStatus();
    }
    case OptionField::CPPTYPE_STRING:
      if (text.empty() || ToUtf8(text, "UTF-8") != text) {
        return Expected("a name in UTF-8", text);
      }
      field.is_repeated()
          ? fields.AddString(&message, &field, std::string(text))
          : fields.SetString(&message, &field, std::string(text));
      return absl::OkStatus();
    default:
      return BadInput("this option cannot be given as text");
  }
}

}  // namespace

std::string FlagName(const OptionField& field) {
  return "--" + absl::StrReplaceAll(field.name(), {{"_", "-"}});
}

absl::StatusOr<const OptionField*> FindOption(std::string_view name) {
  const google::protobuf::Descriptor& type = *v1::Options::descriptor();
  const OptionField* field = type.FindFieldByName(Underscored(name));
  if (field == nullptr) field = type.FindFieldByCamelcaseName(name);
  if (field != nullptr) return field;
  return BadInput("there is no option ", Quoted(name));
}

std::vector<std::string> EnumWords(const EnumDescriptor& type) {
  const std::string_view prefix =
      absl::StripSuffix(type.value(0)->name(), "UNSPECIFIED");
  std::vector<std::string> words;
  words.reserve(type.value_count());
  for (int index = 1; index < type.value_count(); ++index) {
    words.push_back(absl::AsciiStrToLower(
        absl::StripPrefix(type.value(index)->name(), prefix)));
  }
  return words;
}

absl::StatusOr<int> ParseEnum(const EnumDescriptor& type,
                              std::string_view word) {
  if (const auto* value = type.FindValueByName(word)) return value->number();
  const std::vector<std::string> words = EnumWords(type);
  for (int index = 0; index < std::ssize(words); ++index) {
    if (absl::EqualsIgnoreCase(words[index], Underscored(word))) {
      return type.value(index + 1)->number();
    }
  }
  return Expected("one of " + absl::StrJoin(words, ", "), word);
}

bool IsList(const OptionField& field) {
  return field.message_type() == v1::StringList::descriptor() ||
         field.message_type() == v1::IndexList::descriptor();
}

absl::Status SetOption(const OptionField& field, std::string_view text,
                       v1::Options& options) {
  if (field.number() == v1::Options::kMinSqnrFieldNumber &&
      absl::EqualsIgnoreCase(text, "off")) {
    options.set_min_sqnr_off(true);
    return absl::OkStatus();
  }
  if (!IsList(field)) return SetScalar(field, text, options);

  Message& list =
      *v1::Options::GetReflection()->MutableMessage(&options, &field);
  const OptionField& items = *list.GetDescriptor()->field(0);
  if (field.number() == v1::Options::kExcludeFieldNumber) {
    return SetScalar(items, text, list);
  }
  if (text.empty()) return absl::OkStatus();
  for (const std::string_view item : absl::StrSplit(text, ',')) {
    RETURN_IF_ERROR(SetScalar(items, absl::StripAsciiWhitespace(item), list));
  }
  return absl::OkStatus();
}

}  // namespace quantd
