#include "client/cpp/data/text.h"

#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include <cstdint>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace quantd {

std::string ToUtf8(std::string_view bytes, const char* encoding) {
  std::string text;
  return icu::UnicodeString(bytes.data(), bytes.size(), encoding)
      .toUTF8String(text);
}

std::string DecodeTextFile(std::string_view bytes) {
  UErrorCode error = U_ZERO_ERROR;
  int32_t mark_bytes = 0;
  const char* encoding = ucnv_detectUnicodeSignature(bytes.data(), bytes.size(),
                                                     &mark_bytes, &error);
  return ToUtf8(bytes.substr(mark_bytes), encoding ? encoding : "UTF-8");
}

std::string Printable(std::string_view text) {
  const icu::UnicodeString decoded = icu::UnicodeString::fromUTF8(text);
  std::string printable;
  for (int32_t at = 0; at < decoded.length(); at = decoded.moveIndex32(at, 1)) {
    const UChar32 character = decoded.char32At(at);
    if (u_iscntrl(character)) {
      absl::StrAppendFormat(&printable, "\\u%04x", character);
    } else {
      icu::UnicodeString(character).toUTF8String(printable);
    }
  }
  return printable;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 120;
  return absl::StrCat("\"", text.substr(0, kLongest),
                      text.size() > kLongest ? "...\"" : "\"");
}

}  // namespace quantd
