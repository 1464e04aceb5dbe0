#ifndef QUANTD_CLIENT_CPP_CLIENT_OPTIONS_H_
#define QUANTD_CLIENT_CPP_CLIENT_OPTIONS_H_

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace quantd {

// The contents of PEM files.
struct TlsOptions {
  std::string authorities;  // Empty: the system's.
  // Both or neither, for a server that asks for mutual TLS.
  std::string certificate;
  std::string key;
  // What the server's certificate must name. Empty: the address's host.
  std::string server_name;
};

struct ClientOptions {
  std::string address;  // HOST:PORT or unix:PATH.
  std::optional<TlsOptions> tls;
  std::string token;
  // Lets the token travel beyond this machine without TLS.
  bool allow_plaintext_token = false;

  // How long to keep trying, without progress, while the server is away or says
  // that it is busy.
  absl::Duration patience = absl::Minutes(1);
  // The same for a server that has never answered, whose address may be wrong.
  absl::Duration first_patience = absl::Seconds(2);
  // Told the cause when a call is first tried again.
  std::function<void(std::string_view)> on_retry;

  // A request to stop ends transfers, waits and retries with Cancelled.
  std::stop_token stop;
};

// Finds what would only show as a failed handshake, or would expose the token.
// No message holds a secret.
absl::Status CheckCredentials(const ClientOptions& options);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_CLIENT_OPTIONS_H_
