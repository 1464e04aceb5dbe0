#ifndef QUANTD_SERVER_WORKER_WORKER_PROCESS_H_
#define QUANTD_SERVER_WORKER_WORKER_PROCESS_H_

#include <sys/types.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "server/unique_fd.h"
#include "server/worker/channel.h"

namespace quantd {

// The server's handle on one worker process. Destroying it kills the process.
// Not thread-safe.
class WorkerProcess {
 public:
  // Runs `executable worker`.
  static absl::StatusOr<std::unique_ptr<WorkerProcess>> Spawn(
      const std::filesystem::path& executable);

  ~WorkerProcess();

  Channel& channel() { return channel_; }

  // Kills the process if it lives, and says how it ended, such as "exited with
  // status 1". Call it at most once.
  std::string Reap();

 private:
  WorkerProcess(pid_t pid, UniqueFd socket)
      : pid_(pid), channel_(std::move(socket)) {}

  std::optional<pid_t> pid_;  // Empty once reaped.
  Channel channel_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_WORKER_PROCESS_H_
