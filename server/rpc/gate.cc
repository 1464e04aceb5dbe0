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

absl::Status Gate::Pass(std::string_view authorization, bool is_download,
                        absl::FunctionRef<absl::Status(const Tenant&)> call) {
  absl::ReleasableMutexLock entry(mutex_);
  ASSIGN_OR_RETURN(const Tenant tenant, Enter(authorization));
  const bool awaited = is_download || state_ == State::kOpen;
  if (awaited) ++awaited_calls_;
  entry.Release();

  metrics_.open_calls.Increment();
  absl::Status status = call(tenant);
  const absl::MutexLock lock(mutex_);
  if (--open_calls_[tenant] == 0) open_calls_.erase(tenant);
  if (awaited) {
    --awaited_calls_;
    last_awaited_ = absl::Now();
  }
  metrics_.open_calls.Decrement();
  return status;
}

void Gate::BeginDrain() {
  const absl::MutexLock lock(mutex_);
  state_ = State::kDraining;
}

absl::Time Gate::LastAwaited() const {
  const absl::MutexLock lock(mutex_);
  return awaited_calls_ == 0 ? last_awaited_ : absl::Now();
}

void Gate::Close() {
  const absl::MutexLock lock(mutex_);
  state_ = State::kClosed;
}

bool Gate::AwaitEmpty(absl::Duration timeout) const {
  const auto empty = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return open_calls_.empty();
  };
  const absl::MutexLock lock(mutex_);
  return mutex_.AwaitWithTimeout(absl::Condition(&empty), timeout);
}

absl::StatusOr<Tenant> Gate::Enter(std::string_view authorization) {
  if (state_ == State::kClosed) return ShuttingDown();
  constexpr std::string_view kScheme = "Bearer ";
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
