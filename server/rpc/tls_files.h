#ifndef QUANTD_SERVER_RPC_TLS_FILES_H_
#define QUANTD_SERVER_RPC_TLS_FILES_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace quantd {

struct FileFlag {
  std::string_view name;
  std::string path;  // Empty if the flag is not given.
};

// In PEM form. Each is empty if its flag is not given.
struct TlsFiles {
  std::string certificate_chain;
  std::string private_key;
  std::string authorities;  // Of the other end's certificate.
};

// Also checks them, since gRPC would only say that it cannot listen or connect.
absl::StatusOr<TlsFiles> ReadTlsFiles(const FileFlag& certificate,
                                      const FileFlag& key,
                                      const FileFlag& authorities);

}  // namespace quantd

#endif  // QUANTD_SERVER_RPC_TLS_FILES_H_
