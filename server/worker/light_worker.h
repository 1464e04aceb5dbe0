#ifndef QUANTD_SERVER_WORKER_LIGHT_WORKER_H_
#define QUANTD_SERVER_WORKER_LIGHT_WORKER_H_

#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/worker/turns.h"
#include "server/worker/worker.h"

namespace quantd {

// One worker outside the pool, for short work that a call waits for. Its
// process starts with the first use. Thread-safe.
class LightWorker {
 public:
  LightWorker(WorkerOptions options, MemoryGuard& memory, Metrics& metrics)
      : worker_(std::move(options), memory, metrics) {}

  // Gives Cancelled once `still_wanted` is false.
  absl::StatusOr<server::Outcome> Run(const Tenant& tenant,
                                      const server::Work& work,
                                      Worker::Mode mode,
                                      absl::FunctionRef<bool()> still_wanted);

 private:
  Turns turns_{1};
  Worker worker_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_LIGHT_WORKER_H_
