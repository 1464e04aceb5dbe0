#ifndef QUANTD_SERVER_PARALLEL_H_
#define QUANTD_SERVER_PARALLEL_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace quantd {

// Is asked often during long work. False ends that with Cancelled.
using KeepGoing = absl::FunctionRef<bool()>;

inline bool Always() { return true; }

inline absl::Status GivenUp() {
  return absl::CancelledError("the wait was given up");
}

// Runs `work` for each index below `count`, on up to `threads` threads, to hide
// the round trips to a store. It stops at the first error. `keep_going` is
// asked on the calling thread alone, and `work` gets one of its own.
inline absl::Status ForEachInParallel(
    size_t count, size_t threads, KeepGoing keep_going,
    absl::FunctionRef<absl::Status(size_t, KeepGoing)> work) {
  absl::Status status;
  size_t running = std::min(count, threads);
  if (running <= 1) {
    for (size_t i = 0; i < count && status.ok(); ++i) {
      status = work(i, keep_going);
    }
    return status;
  }
  absl::Mutex mutex;
  std::atomic<size_t> next = 0;
  std::atomic<bool> stopped = false;
  const auto note = [&](const absl::Status& result) {
    const absl::MutexLock lock(mutex);
    status.Update(result);
    stopped = !status.ok();
  };
  std::vector<std::jthread> pool(running);
  for (std::jthread& thread : pool) {
    thread = std::jthread([&] {
      for (size_t i = next++; i < count && !stopped; i = next++) {
        note(work(i, [&] { return !stopped; }));
      }
      const absl::MutexLock lock(mutex);
      --running;
    });
  }
  const auto are_done = [&] { return running == 0; };
  while (!mutex.LockWhenWithTimeout(absl::Condition(&are_done),
                                    absl::Milliseconds(20))) {
    mutex.unlock();
    if (!keep_going()) note(GivenUp());
  }
  mutex.unlock();
  return status;
}

}  // namespace quantd

#endif  // QUANTD_SERVER_PARALLEL_H_
