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

// The server's handle on a child process. Destroying it kills the process.
//
// Confinement cannot be undone, so each task needs a new worker. Loading the
// libraries takes a tenth of a second, so workers are forked from a launcher,
// which has done that and never sees a task. Not thread-safe.
class WorkerProcess {
 public:
  // Runs `quantd worker`, the launcher, with none of the server's files or
  // variables but those that tune its libraries.
  static absl::StatusOr<std::unique_ptr<WorkerProcess>> Spawn();

  // Has this launcher start a worker.
  absl::StatusOr<std::unique_ptr<WorkerProcess>> Fork(
      Channel::KeepWaiting keep_waiting);

  ~WorkerProcess();

  Channel& channel() { return channel_; }

  uint64_t MemoryBytes() const;

  // Kills the process if it lives, and says how it ended, such as "exited with
  // status 1". Call it at most once.
  std::string Reap();

 private:
  WorkerProcess(pid_t pid, Channel channel)
      : pid_(pid), channel_(std::move(channel)) {}

  std::optional<pid_t> pid_;  // Empty once reaped.
  Channel channel_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_WORKER_PROCESS_H_
