#ifndef QUANTD_CLIENT_CPP_PRIVATE_SERVER_H_
#define QUANTD_CLIENT_CPP_PRIVATE_SERVER_H_

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace quantd {

// A quantd of this process's own, on a temporary folder. Destruction stops it
// and removes the folder. It also stops when the thread that started it ends.
class PrivateServer {
 public:
  // Runs the quantd beside this executable, or else the one on PATH, and waits
  // until it listens.
  static absl::StatusOr<std::unique_ptr<PrivateServer>> Start();

  PrivateServer(const PrivateServer&) = delete;
  PrivateServer& operator=(const PrivateServer&) = delete;
  ~PrivateServer();

  const std::string& address() const { return address_; }

 private:
  explicit PrivateServer(std::filesystem::path folder);

  absl::Status Launch();

  std::filesystem::path folder_;
  pid_t process_ = -1;
  std::string address_;
};

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_PRIVATE_SERVER_H_
