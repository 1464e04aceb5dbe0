#ifndef QUANTD_SERVER_WORKER_WORKER_H_
#define QUANTD_SERVER_WORKER_WORKER_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/metrics.h"
#include "server/tenant.h"
#include "server/worker/memory_guard.h"
#include "server/worker/worker.pb.h"
#include "server/worker/worker_process.h"

namespace quantd {

struct WorkerOptions {
  std::filesystem::path data_folder;
  int threads = 1;
  uint64_t memory_limit = 0;
  absl::Duration time_limit;
  bool folder_is_temporary = false;
};

// Runs work in a process, which it replaces when that dies, passes a limit or
// must be stopped. Not thread-safe.
class Worker {
 public:
  // kCheck only looks for faults in the work, and estimates its memory.
  enum class Mode { kPerform, kCheck };
  // Called often while work runs. False stops it, with the status Cancelled.
  using Heartbeat = absl::FunctionRef<bool(const v1::Progress&)>;

  Worker(WorkerOptions options, MemoryGuard& memory, Metrics& metrics)
      : options_(std::move(options)), memory_(memory), metrics_(metrics) {}

  absl::Status EnsureProcess();

  // An error has the reason kWorkerCrashed if the process died, or was stopped
  // for lack of the memory that others use.
  absl::StatusOr<server::Outcome> Run(
      const Tenant& tenant, const server::Work& work, Mode mode,
      Heartbeat heartbeat, const std::filesystem::path& scratch_folder = {});

 private:
  absl::StatusOr<server::Outcome> Exchange(const worker::Task& task,
                                           v1::Progress& progress,
                                           Channel::KeepWaiting still_wanted);
  absl::Status HandOver(const worker::Task& task,
                        Channel::KeepWaiting still_wanted);
  absl::Status CheckLimits(absl::Time start) const;
  // Turns the status of a call on the channel into one for the work.
  absl::Status DropProcessOnError(const absl::Status& status);

  const WorkerOptions options_;
  MemoryGuard& memory_;
  Metrics& metrics_;
  std::unique_ptr<WorkerProcess> process_;
};

// Refuses work that is expected to pass a worker's memory limit.
absl::Status CheckMemoryEstimate(uint64_t estimate, uint64_t limit);

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_WORKER_H_
