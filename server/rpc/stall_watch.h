#ifndef QUANTD_SERVER_RPC_STALL_WATCH_H_
#define QUANTD_SERVER_RPC_STALL_WATCH_H_

#include <list>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "grpcpp/server_context.h"
#include "server/periodic.h"

namespace quantd {

// Cancels calls whose client has stopped sending or reading, since a stream's
// Read and Write have no timeout of their own. Thread-safe.
class StallWatch {
 public:
  explicit StallWatch(absl::Duration timeout)
      : timeout_(timeout),
        timer_(timeout / 4, timeout / 4,
               [this](const absl::Notification&) { CancelStalled(); }) {}

  // Returns what `transfer` returns.
  bool Watch(grpc::ServerContext& context, absl::FunctionRef<bool()> transfer) {
    mutex_.lock();
    const auto wait =
        waits_.insert(waits_.end(), {&context, absl::Now() + timeout_});
    mutex_.unlock();
    const bool transferred = transfer();
    const absl::MutexLock lock(mutex_);
    waits_.erase(wait);
    return transferred;
  }

 private:
  struct Wait {
    grpc::ServerContext* context;
    absl::Time deadline;
  };

  void CancelStalled() {
    const absl::MutexLock lock(mutex_);
    for (const Wait& wait : waits_) {
      if (wait.deadline < absl::Now()) wait.context->TryCancel();
    }
  }

  const absl::Duration timeout_;
  absl::Mutex mutex_;
  std::list<Wait> waits_ ABSL_GUARDED_BY(mutex_);
  Periodic timer_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_RPC_STALL_WATCH_H_
