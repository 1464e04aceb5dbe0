#include "client/cpp/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <optional>
#include <random>
#include <stop_token>
#include <string>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"

namespace quantd {
namespace {

constexpr int kKeepaliveMilliseconds = 60'000;
constexpr absl::Duration kFirstPause = absl::Milliseconds(100);
constexpr absl::Duration kLongestPause = absl::Seconds(2);
constexpr char kReasonKey[] = "quantd-reason";

std::shared_ptr<grpc::Channel> MakeChannel(const ClientOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  // A long job may send nothing for many pings in a row.
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // The report on a large graph passes the default of 4 MiB.
  arguments.SetMaxReceiveMessageSize(-1);
  // Left alone, the channel would wait up to two minutes to connect again.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS,
                   absl::ToInt64Milliseconds(kFirstPause));
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS,
                   absl::ToInt64Milliseconds(kLongestPause));
  // A restarted server may have a new IP address.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS,
                   absl::ToInt64Milliseconds(kLongestPause));
  auto credentials = grpc::InsecureChannelCredentials();
  if (const auto& tls = options.tls) {
    credentials = grpc::SslCredentials({.pem_root_certs = tls->authorities,
                                        .pem_private_key = tls->key,
                                        .pem_cert_chain = tls->certificate});
    if (!tls->server_name.empty()) {
      arguments.SetSslTargetNameOverride(tls->server_name);
    }
  }
  return grpc::CreateCustomChannel(options.address, credentials, arguments);
}

// How long to wait before the next try, if there is a point in one.
std::optional<absl::Duration> PauseAfter(const absl::Status& status,
                                         const Attempt& attempt,
                                         absl::Duration backoff) {
  // The server ends a stream that has stalled with Cancelled.
  if (absl::IsUnavailable(status) || absl::IsCancelled(status)) return backoff;
  uint32_t hint = 0;
  if (absl::IsResourceExhausted(status) &&
      absl::SimpleAtoi(attempt.Trailer("grpc-retry-pushback-ms"), &hint)) {
    return std::max(absl::Milliseconds(hint), kFirstPause);
  }
  return std::nullopt;
}

// Clients that failed together must not all come back together.
absl::Duration Jittered(absl::Duration pause) {
  std::random_device random;
  return pause * std::uniform_real_distribution(1.0, 1.25)(random);
}

void Sleep(absl::Duration pause, const std::stop_token& stop) {
  absl::Notification stopped;
  const std::stop_callback on_stop(stop, [&] { stopped.Notify(); });
  stopped.WaitForNotificationWithTimeout(pause);
}

// What to add to gRPC's words for a first connection that failed.
std::string_view HowToConnect(std::string_view failure, bool has_tls) {
  const auto says = [&](std::string_view words) {
    return absl::StrContains(failure, words);
  };
  if (says("Connection refused")) {
    return "; start quantd there, or leave out --server and QUANTD_SERVER to "
           "run on this machine";
  }
  if (says("is not in peer certificate")) {
    return "; use the name in its certificate, or give that as "
           "--tls-server-name";
  }
  if (says("certificate verify failed")) {
    return "; give its certificate, or the authority's, with --tls-ca";
  }
  // That is all that a server with TLS shows to a client without.
  if (!has_tls && (says("Socket closed") || says("Connection reset"))) {
    return "; if it uses TLS, give --tls or --tls-ca";
  }
  return "";
}

}  // namespace

bool HasReason(const absl::Status& status, std::string_view reason) {
  return status.GetPayload(kReasonKey) == reason;
}

absl::Status WithServerReason(absl::Status status, std::string_view reason) {
  if (!reason.empty()) status.SetPayload(kReasonKey, absl::Cord(reason));
  return status;
}

grpc::ClientContext& Attempt::NewContext() {
  on_stop_.reset();
  grpc::ClientContext& context = context_.emplace();
  if (!token_.empty()) context.AddMetadata("authorization", "Bearer " + token_);
  on_stop_.emplace(stop_, [&context] { context.TryCancel(); });
  return context;
}

std::string Attempt::Trailer(const char* key) const {
  if (!context_) return "";
  const auto& trailers = context_->GetServerTrailingMetadata();
  const auto found = trailers.find(key);
  if (found == trailers.end()) return "";
  return {found->second.begin(), found->second.end()};
}

Connection::Connection(ClientOptions options)
    : options_(std::move(options)),
      stub_(v1::Quantizer::NewStub(MakeChannel(options_))) {}

void Connection::NoteRetry(const absl::Status& cause) const {
  if (options_.on_retry) options_.on_retry(cause.message());
}

absl::Status Connection::Retry(absl::FunctionRef<grpc::Status(Attempt&)> call,
                               OnStop on_stop) const {
  const std::stop_token& stop = options_.stop;
  std::optional<absl::Time> failing_since;
  absl::Duration backoff = kFirstPause;
  while (true) {
    Attempt attempt(options_.token,
                    on_stop == OnStop::kCancel ? stop : std::stop_token());
    absl::Status status = ToStatus(call(attempt), attempt);
    if (!absl::IsUnavailable(status)) has_answered_ = true;
    if (attempt.made_progress) {
      has_answered_ = true;
      failing_since.reset();
      backoff = kFirstPause;
    }
    const auto pause = PauseAfter(status, attempt, backoff);
    if (!pause || stop.stop_requested()) return status;

    const bool is_first_failure = !failing_since;
    if (is_first_failure) failing_since = absl::Now();
    if (absl::Now() + *pause - *failing_since >
        (has_answered_ ? options_.patience : options_.first_patience)) {
      return status;
    }
    if (is_first_failure) NoteRetry(status);
    Sleep(Jittered(*pause), stop);
    if (stop.stop_requested()) return absl::CancelledError("interrupted");
    backoff = std::min(2 * backoff, kLongestPause);
  }
}

absl::Status Connection::ToStatus(const grpc::Status& status,
                                  const Attempt& attempt) const {
  absl::Status converted(static_cast<absl::StatusCode>(status.error_code()),
                         status.error_message());
  if (absl::IsCancelled(converted) && options_.stop.stop_requested()) {
    return absl::CancelledError("interrupted");
  }
  if (absl::IsUnavailable(converted)) {
    return absl::UnavailableError(absl::StrCat(
        "the server at ", options_.address,
        " is unavailable: ", converted.message(),
        has_answered_
            ? ""
            : HowToConnect(converted.message(), options_.tls.has_value())));
  }
  return WithServerReason(std::move(converted), attempt.Trailer(kReasonKey));
}

}  // namespace quantd
