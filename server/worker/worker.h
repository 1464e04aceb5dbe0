#ifndef QUANTD_SERVER_WORKER_WORKER_H_
#define QUANTD_SERVER_WORKER_WORKER_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/metrics.h"
#include "server/tenant.h"
#include "server/worker/confinement.h"
#include "server/worker/memory_guard.h"
#include "server/worker/worker.pb.h"
#include "server/worker/worker_process.h"

namespace quantd {

struct WorkerOptions {
  std::filesystem::path data_folder;
  int threads = 1;
  uint64_t memory_limit = 0;
  absl::Duration time_limit;
  Confinement confinement;
};

// What only the work of a queued job has.
struct JobFiles {
  std::filesystem::path scratch_folder;
  bool sends_checkpoints = false;
  // An error ends the work.
  std::function<absl::Status(const worker::Chunk&)> store_chunk;
};

// Runs each piece of work in a new, confined process, and kills that when the
// work ends, passes a limit or must be stopped. Not thread-safe.
class Worker {
 public:
  // kCheck only looks for faults in the work, and estimates its memory.
  enum class Mode { kPerform, kCheck };
  // Called often while work runs. False stops it, with the status Cancelled.
  using Heartbeat = absl::FunctionRef<bool(const v1::Progress&)>;

  Worker(WorkerOptions options, MemoryGuard& memory, Metrics& metrics)
      : options_(std::move(options)), memory_(memory), metrics_(metrics) {}

  absl::Status EnsureLauncher();

  // An error has the reason kWorkerCrashed if the process died, or was stopped
  // for lack of the memory that others use.
  absl::StatusOr<server::Outcome> Run(const Tenant& tenant,
                                      const server::Work& work, Mode mode,
                                      Heartbeat heartbeat,
                                      const JobFiles& files = {});

 private:
  absl::StatusOr<std::unique_ptr<WorkerProcess>> Launch(
      Channel::KeepWaiting still_wanted);
  absl::StatusOr<server::Outcome> Exchange(
      WorkerProcess& process, const worker::Task& task,
      absl::FunctionRef<absl::Status(const worker::Chunk&)> store_chunk,
      v1::Progress& progress, Channel::KeepWaiting still_wanted);
  absl::Status CheckLimits(const WorkerProcess& process,
                           absl::Time start) const;
  // Ends the process, and turns the error of its channel into one for the work.
  absl::Status Lose(WorkerProcess& process, const absl::Status& error);

  const WorkerOptions options_;
  MemoryGuard& memory_;
  Metrics& metrics_;
  std::unique_ptr<WorkerProcess> launcher_;
};

// Refuses work that is expected to pass a worker's memory limit.
absl::Status CheckMemoryEstimate(uint64_t estimate, uint64_t limit);

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_WORKER_H_
