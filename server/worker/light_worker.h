#ifndef QUANTD_SERVER_WORKER_LIGHT_WORKER_H_
#define QUANTD_SERVER_WORKER_LIGHT_WORKER_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/worker/turns.h"
#include "server/worker/worker.h"

namespace quantd {

// Workers outside the pool, for short work that a call waits for. Each mode has
// its own, so that a slow inspection holds up no submission's check. A launcher
// starts with its first use. Thread-safe.
class LightWorker {
 public:
  LightWorker(const WorkerOptions& options, MemoryGuard& memory,
              Metrics& metrics)
      : checks_{{options, memory, metrics}},
        others_{{options, memory, metrics}} {}

  // Gives Cancelled once `still_wanted` is false.
  absl::StatusOr<server::Outcome> Run(const Tenant& tenant,
                                      const server::Work& work,
                                      Worker::Mode mode,
                                      absl::FunctionRef<bool()> still_wanted);

 private:
  struct Lane {
    Worker worker;
    Turns turns{1};
  };

  Lane checks_;
  Lane others_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_LIGHT_WORKER_H_
