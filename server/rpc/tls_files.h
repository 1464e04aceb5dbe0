#ifndef QUANTD_SERVER_RPC_TLS_FILES_H_
#define QUANTD_SERVER_RPC_TLS_FILES_H_

#include <string>

#include "absl/status/statusor.h"
#include "server/options.h"

namespace quantd {

// In PEM form.
struct TlsFiles {
  std::string certificate_chain;
  std::string private_key;
  std::string client_authorities;  // Empty without mutual TLS.
};

// Also checks them, since gRPC would only say that it cannot listen.
absl::StatusOr<TlsFiles> ReadTlsFiles(const RpcOptions& options);

}  // namespace quantd

#endif  // QUANTD_SERVER_RPC_TLS_FILES_H_
