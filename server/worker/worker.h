#ifndef QUANTD_SERVER_WORKER_WORKER_H_
#define QUANTD_SERVER_WORKER_WORKER_H_

#include <filesystem>
#include <memory>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/metrics.h"
#include "server/tenant.h"
#include "server/worker/worker.pb.h"
#include "server/worker/worker_process.h"

namespace quantd {

struct WorkerOptions {
  std::filesystem::path executable;
  std::filesystem::path data_folder;
  int threads = 1;
};

// Runs work in a process, which it replaces when that dies or must be stopped.
// Not thread-safe.
class Worker {
 public:
  // Called often while work runs. False stops it.
  using Heartbeat = absl::FunctionRef<bool(const v1::Progress&)>;

  Worker(WorkerOptions options, Metrics& metrics)
      : options_(std::move(options)), metrics_(metrics) {}

  absl::Status EnsureProcess();

  absl::StatusOr<server::Outcome> Run(const Tenant& tenant,
                                      const server::Work& work,
                                      Heartbeat heartbeat);

 private:
  absl::Status HandOver(const worker::Task& task,
                        Channel::KeepWaiting still_wanted);
  // Turns the status of a call on the channel into one for the work.
  absl::Status DropProcessOnError(const absl::Status& status);

  const WorkerOptions options_;
  Metrics& metrics_;
  std::unique_ptr<WorkerProcess> process_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_WORKER_H_
