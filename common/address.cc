#include "common/address.h"

#include <arpa/inet.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace quantd {
namespace {

std::string HostOf(std::string_view address) {
  return std::string(address.substr(0, address.rfind(':')));
}

}  // namespace

bool IsUnixSocket(std::string_view address) {
  return address.starts_with("unix:");
}

absl::Status CheckHostAndPort(std::string_view flag, std::string_view address) {
  const size_t colon = address.rfind(':');
  int port = 0;
  if (colon == std::string_view::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port < 0 ||
      port > 65535) {
    return absl::InvalidArgumentError(
        absl::StrCat(flag, ": expected HOST:PORT, got '", address, "'"));
  }
  return absl::OkStatus();
}

bool IsLoopback(std::string_view host_and_port) {
  const std::string host = HostOf(host_and_port);
  if (in_addr ip{}; inet_pton(AF_INET, host.c_str(), &ip) == 1) {
    return ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  return host == "localhost" || host == "[::1]";
}

std::string WithPort(std::string_view address, int port) {
  return IsUnixSocket(address) ? std::string(address)
                               : absl::StrCat(HostOf(address), ":", port);
}

}  // namespace quantd
