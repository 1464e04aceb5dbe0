// A server's address: HOST:PORT, or unix:PATH.
#ifndef QUANTD_COMMON_ADDRESS_H_
#define QUANTD_COMMON_ADDRESS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace quantd {

bool IsUnixSocket(std::string_view address);

// gRPC and Prometheus would guess at a missing part, and a bare port would
// listen beyond loopback.
absl::Status CheckHostAndPort(std::string_view flag, std::string_view address);

// Of names, only "localhost" counts: any other may resolve to anything.
bool IsLoopback(std::string_view host_and_port);

// A Unix socket stays as it is.
std::string WithPort(std::string_view address, int port);

}  // namespace quantd

#endif  // QUANTD_COMMON_ADDRESS_H_
