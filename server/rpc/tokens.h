#ifndef QUANTD_SERVER_RPC_TOKENS_H_
#define QUANTD_SERVER_RPC_TOKENS_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/tenant.h"

namespace quantd {

// The bearer tokens that are let in. It keeps only their hashes, and no error
// quotes any part of the file.
class Tokens {
 public:
  // Each line is "TENANT TOKEN", blank, or a comment that starts with "#".
  static absl::StatusOr<Tokens> Parse(std::string text);

  // Takes the same time whichever token matches, or however nearly.
  std::optional<Tenant> TenantOf(std::string_view token) const;

 private:
  struct Entry {
    std::string sha256;
    Tenant tenant;
  };

  std::vector<Entry> entries_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_RPC_TOKENS_H_
