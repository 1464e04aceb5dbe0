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
  absl::Status Pass(std::string_view authorization,
                    absl::FunctionRef<absl::Status(const Tenant&)> call);

  // When a call was last open, which may be now.
  absl::Time LastActive() const;

 private:
  absl::StatusOr<Tenant> Enter(std::string_view authorization);

  const RpcOptions& options_;
  Metrics& metrics_;

  mutable absl::Mutex mutex_;
  Tokens tokens_ ABSL_GUARDED_BY(mutex_);
  std::map<Tenant, int> open_calls_ ABSL_GUARDED_BY(mutex_);  // None is 0.
  absl::Time last_exit_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quantd

#endif  // QUANTD_SERVER_RPC_GATE_H_
