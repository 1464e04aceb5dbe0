#include "engine/language/vocabulary.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "utf8_validity.h"

namespace quantd {
namespace {

bool HasStep(const Json& decoder, std::string_view type) {
  return Member(decoder, "type").string_value() == type ||
         std::ranges::any_of(
             Member(decoder, "decoders").list_value().values(),
             [&](const Json& step) { return HasStep(step, type); });
}

// A byte-level vocabulary writes each byte as a printable character: its own,
// or else the next one from U+0100 on. All take one or two bytes.
std::string BytesOf(std::string_view piece) {
  static const auto& unprintable = *[] {
    auto* bytes = new std::string;
    for (int byte = 0; byte < 256; ++byte) {
      if (byte <= ' ' || (byte >= 0x7F && byte <= 0xA0) || byte == 0xAD) {
        bytes->push_back(static_cast<char>(byte));
      }
    }
    return bytes;
  }();
  std::string bytes;
  for (size_t i = 0; i < piece.size(); ++i) {
    size_t code = static_cast<uint8_t>(piece[i]);
    if (code >= 0xC0 && i + 1 < piece.size()) {
      code = ((code & 0x1F) << 6) | (piece[++i] & 0x3F);
    }
    bytes += code >= 256 && code - 256 < unprintable.size()
                 ? unprintable[code - 256]
                 : static_cast<char>(code);
  }
  return bytes;
}

// SentencePiece writes a space as U+2581, and a lone byte as <0x0A>.
std::string Unescaped(std::string_view piece) {
  uint32_t byte = 0;
  if (piece.size() == 6 && piece.starts_with("<0x") &&
      absl::SimpleHexAtoi(piece.substr(3, 2), &byte)) {
    return {static_cast<char>(byte)};
  }
  return absl::StrReplaceAll(piece, {{"\u2581", " "}, {"</w>", " "}});
}

}  // namespace

Vocabulary::Vocabulary(const Json& tokenizer) {
  const Json& decoder = Member(tokenizer, "decoder");
  const bool has_bytes = HasStep(decoder, "ByteLevel");
  const bool has_words =
      decoder.struct_value().fields().empty() || HasStep(decoder, "WordPiece");
  const auto spell = [&](std::string_view piece) {
    if (has_bytes) return BytesOf(piece);
    return has_words && !absl::ConsumePrefix(&piece, "##")
               ? absl::StrCat(" ", piece)
               : Unescaped(piece);
  };
  const Json& vocabulary = Member(tokenizer, "model", "vocab");
  for (const auto& [piece, id] : vocabulary.struct_value().fields()) {
    for (const int64_t token : WholeNumbersIn(id)) {
      pieces_[token] = spell(piece);
    }
  }
  // A unigram model lists each piece with its score.
  int64_t next = 0;
  for (const Json& entry : vocabulary.list_value().values()) {
    if (entry.list_value().values().empty()) break;
    pieces_[next++] = spell(entry.list_value().values(0).string_value());
  }
  for (const Json& added :
       Member(tokenizer, "added_tokens").list_value().values()) {
    for (const int64_t token : WholeNumbersIn(Member(added, "id"))) {
      pieces_[token] = Member(added, "content").string_value();
    }
  }
}

std::string Vocabulary::TextOf(std::span<const int64_t> tokens) const {
  std::string bytes;
  for (const int64_t token : tokens) {
    const auto found = pieces_.find(token);
    if (found != pieces_.end()) bytes += found->second;
  }
  // A passage may begin or end within a character.
  std::string text;
  for (std::string_view rest = bytes; !rest.empty();) {
    const size_t valid = utf8_range::SpanStructurallyValid(rest);
    text += valid > 0 ? rest.substr(0, valid) : "\uFFFD";
    rest.remove_prefix(std::max<size_t>(valid, 1));
  }
  return text;
}

}  // namespace quantd
