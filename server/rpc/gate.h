#ifndef QUANTD_SERVER_RPC_GATE_H_
#define QUANTD_SERVER_RPC_GATE_H_

#include <map>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/metrics.h"
#include "server/options.h"
#include "server/rpc/tokens.h"
#include "server/tenant.h"

namespace quantd {

// What every call passes: it names the caller's tenant, and limits the calls,
// and so the threads, that each tenant holds. Thread-safe.
class Gate {
 public:
  Gate(const RpcOptions& options, Metrics& metrics)
      : options_(options), metrics_(metrics) {}

  // Reads the tokens file, if there is one. An error changes nothing.
  absl::Status LoadTokens();

  // Runs `call` unless it is refused. `authorization` is that header's value.
  absl::Status Pass(std::string_view authorization, bool is_download,
                    absl::FunctionRef<absl::Status(const Tenant&)> call);

  // A drain waits for the calls that were open when it began, and for
  // downloads. Other calls are served, but could keep it waiting for ever.
  void BeginDrain();
  // When a call that a drain waits for was last open, which may be now.
  absl::Time LastAwaited() const;

  // From now on every call is Unavailable.
  void Close();
  // Waits up to `timeout` until no call is open, and says whether none is.
  bool AwaitEmpty(absl::Duration timeout) const;

 private:
  enum class State { kOpen, kDraining, kClosed };

  absl::StatusOr<Tenant> Enter(std::string_view authorization)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const RpcOptions& options_;
  Metrics& metrics_;

  mutable absl::Mutex mutex_;
  Tokens tokens_ ABSL_GUARDED_BY(mutex_);
  std::map<Tenant, int> open_calls_ ABSL_GUARDED_BY(mutex_);  // None is 0.
  State state_ ABSL_GUARDED_BY(mutex_) = State::kOpen;
  int awaited_calls_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time last_awaited_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quantd

#endif  // QUANTD_SERVER_RPC_GATE_H_
