#ifndef QUANTD_SERVER_WORKER_WORKER_PROCESS_H_
#define QUANTD_SERVER_WORKER_WORKER_PROCESS_H_

#include <sys/types.h>

#include <cstdint>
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
  // Runs `quantd worker`, with none of the server's files or variables but
  // those that tune its libraries.
  static absl::StatusOr<std::unique_ptr<WorkerProcess>> Spawn();

  ~WorkerProcess();

  Channel& channel() { return channel_; }

  uint64_t MemoryBytes() const;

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
