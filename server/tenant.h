#ifndef QUANTD_SERVER_TENANT_H_
#define QUANTD_SERVER_TENANT_H_

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"

namespace quantd {

// The owner of jobs and blobs. Its name is safe to use as a folder's.
class Tenant {
 public:
  static Tenant Default() { return Tenant("default"); }

  static absl::StatusOr<Tenant> Named(std::string_view name) {
    const auto allowed = [](char c) {
      return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '-';
    };
    if (name.empty() || name.size() > 63 ||
        !std::ranges::all_of(name, allowed)) {
      return absl::InvalidArgumentError(
          "a tenant's name is 1 to 63 lower-case letters, digits and hyphens");
    }
    return Tenant(name);
  }

  const std::string& name() const { return name_; }

  auto operator<=>(const Tenant&) const = default;

 private:
  explicit Tenant(std::string_view name) : name_(name) {}

  std::string name_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_TENANT_H_
