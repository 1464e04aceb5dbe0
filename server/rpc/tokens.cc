#include "server/rpc/tokens.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/sha256.h"

namespace quantd {
namespace {

constexpr size_t kMinTokenLength = 16;

// All that counts in the file is ASCII, which UTF-16 only pads with zeros.
void DropEncoding(std::string& text) {
  for (const std::string_view mark : {"\xEF\xBB\xBF", "\xFF\xFE", "\xFE\xFF"}) {
    if (text.starts_with(mark)) text.erase(0, mark.size());
  }
  std::erase(text, '\0');
}

}  // namespace

absl::StatusOr<Tokens> Tokens::Parse(std::string text) {
  DropEncoding(text);
  Tokens tokens;
  std::set<std::string_view> seen;
  int number = 0;
  const auto fault = [&number](std::string_view what) {
    return absl::InvalidArgumentError(
        absl::StrCat("line ", number, ": ", what));
  };
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const std::vector<std::string_view> words =
        absl::StrSplit(line, absl::ByAsciiWhitespace(), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with('#')) continue;
    if (words.size() != 2) return fault("expected TENANT TOKEN");
    const absl::StatusOr<Tenant> tenant = Tenant::Named(words[0]);
    if (!tenant.ok()) return fault(tenant.status().message());
    const std::string_view token = words[1];
    if (token.size() < kMinTokenLength ||
        !std::ranges::all_of(token, absl::ascii_isgraph)) {
      return fault(absl::StrCat("a token is at least ", kMinTokenLength,
                                " printable ASCII characters"));
    }
    if (!seen.insert(token).second) {
      return fault("an earlier line has the same token");
    }
    tokens.entries_.push_back({Sha256Hex(token), *tenant});
  }
  if (tokens.entries_.empty()) {
    return absl::InvalidArgumentError("it has no tokens");
  }
  return tokens;
}

std::optional<Tenant> Tokens::TenantOf(std::string_view token) const {
  const std::string sha256 = Sha256Hex(token);
  const Entry* match = nullptr;
  for (const Entry& entry : entries_) {
    if (CRYPTO_memcmp(entry.sha256.data(), sha256.data(), sha256.size()) == 0) {
      match = &entry;
    }
  }
  return match == nullptr ? std::nullopt : std::optional(match->tenant);
}

}  // namespace quantd
