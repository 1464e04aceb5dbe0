#include "server/rpc/gate.h"

#include <optional>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/errors.h"
#include "server/store/files.h"

namespace quantd {

absl::Status Gate::LoadTokens() {
  if (options_.tokens_file.empty()) return absl::OkStatus();
  absl::StatusOr<std::string> text = ReadFile(options_.tokens_file);
  absl::StatusOr<Tokens> tokens =
      text.ok() ? Tokens::Parse(*std::move(text)) : text.status();
  if (!tokens.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--tokens-file: ", tokens.status().message()));
  }
  const absl::MutexLock lock(mutex_);
  tokens_ = *std::move(tokens);
  return absl::OkStatus();
}

absl::Status Gate::Pass(std::string_view authorization,
                        absl::FunctionRef<absl::Status(const Tenant&)> call) {
  ASSIGN_OR_RETURN(const Tenant tenant, Enter(authorization));
  metrics_.open_calls.Increment();
  absl::Status status = call(tenant);
  const absl::MutexLock lock(mutex_);
  if (--open_calls_[tenant] == 0) open_calls_.erase(tenant);
  last_exit_ = absl::Now();
  metrics_.open_calls.Decrement();
  return status;
}

absl::Time Gate::LastActive() const {
  const absl::MutexLock lock(mutex_);
  return open_calls_.empty() ? last_exit_ : absl::Now();
}

absl::StatusOr<Tenant> Gate::Enter(std::string_view authorization) {
  constexpr std::string_view kScheme = "Bearer ";
  const absl::MutexLock lock(mutex_);
  std::optional<Tenant> tenant;
  if (options_.tokens_file.empty()) {
    tenant = Tenant::Default();
  } else if (absl::StartsWithIgnoreCase(authorization, kScheme)) {
    tenant = tokens_.TenantOf(
        absl::StripAsciiWhitespace(authorization.substr(kScheme.size())));
  }
  if (!tenant) {
    return absl::UnauthenticatedError(
        "the server needs a valid token, sent as 'authorization: Bearer "
        "TOKEN'");
  }
  int& calls = open_calls_[*tenant];
  if (calls >= options_.max_calls) {
    return WithReason(kTooManyCalls,
                      absl::ResourceExhaustedError(absl::StrCat(
                          "too many calls are open (--max-calls is ",
                          options_.max_calls, "); try again later")));
  }
  ++calls;
  return *tenant;
}

}  // namespace quantd
