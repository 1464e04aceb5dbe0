#ifndef QUANTD_SERVER_STORE_AWAIT_STORE_H_
#define QUANTD_SERVER_STORE_AWAIT_STORE_H_

#include "absl/functional/function_ref.h"
#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "server/parallel.h"

namespace quantd {

// Repeats a call for as long as the store is out of reach, and it may go on.
inline absl::Status AwaitStore(KeepGoing keep_going,
                               absl::FunctionRef<absl::Status()> call) {
  while (true) {
    absl::Status status = call();
    if (!absl::IsUnavailable(status) || !keep_going()) return status;
    LOG_EVERY_N_SEC(ERROR, 10) << "waiting, since " << status.message();
    absl::SleepFor(absl::Milliseconds(250));
  }
}

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_AWAIT_STORE_H_
