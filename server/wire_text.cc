#include "server/wire_text.h"

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"
#include "utf8_validity.h"

namespace quantd {
namespace {

using google::protobuf::FieldDescriptor;

// Clients take 8 KiB of trailers, and percent-encoding can triple a message.
constexpr size_t kMaxStatusMessageBytes = 2000;

bool ContinuesCharacter(char byte) { return (byte & 0xC0) == 0x80; }

}  // namespace

std::string EscapeInvalidUtf8(std::string_view text) {
  std::string escaped;
  while (true) {
    const size_t valid = utf8_range::SpanStructurallyValid(text);
    escaped += text.substr(0, valid);
    if (valid == text.size()) return escaped;
    absl::StrAppend(&escaped, "\\x", absl::Hex(text[valid], absl::kZeroPad2));
    text.remove_prefix(valid + 1);
  }
}

void EscapeInvalidUtf8(google::protobuf::Message& message) {
  const google::protobuf::Reflection& access = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const bool is_string = field->type() == FieldDescriptor::TYPE_STRING;
    if (!is_string && field->type() != FieldDescriptor::TYPE_MESSAGE) continue;
    if (field->is_repeated()) {
      for (int i = 0; i < access.FieldSize(message, field); ++i) {
        if (is_string) {
          access.SetRepeatedString(
              &message, field, i,
              EscapeInvalidUtf8(access.GetRepeatedString(message, field, i)));
        } else {
          EscapeInvalidUtf8(*access.MutableRepeatedMessage(&message, field, i));
        }
      }
    } else if (is_string) {
      access.SetString(&message, field,
                       EscapeInvalidUtf8(access.GetString(message, field)));
    } else {
      EscapeInvalidUtf8(*access.MutableMessage(&message, field));
    }
  }
}

std::string FitStatusMessage(std::string_view message) {
  std::string text = EscapeInvalidUtf8(message);
  if (text.size() <= kMaxStatusMessageBytes) return text;

  constexpr std::string_view kGap = " [...] ";
  constexpr size_t kKeptAtEachEnd = (kMaxStatusMessageBytes - kGap.size()) / 2;
  size_t gap_start = kKeptAtEachEnd;
  size_t gap_end = text.size() - kKeptAtEachEnd;
  while (ContinuesCharacter(text[gap_start])) --gap_start;
  while (ContinuesCharacter(text[gap_end])) ++gap_end;
  return absl::StrCat(text.substr(0, gap_start), kGap, text.substr(gap_end));
}

}  // namespace quantd
