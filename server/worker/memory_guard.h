#ifndef QUANTD_SERVER_WORKER_MEMORY_GUARD_H_
#define QUANTD_SERVER_WORKER_MEMORY_GUARD_H_

#include <sys/types.h>

#include <cstdint>
#include <map>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace quantd {

// What is resident, without mapped files, which the kernel can drop.
uint64_t MemoryBytesOf(pid_t process);

// Keeps the server and its busy workers together under a ceiling. The kernel
// would too, but Kubernetes on cgroup v2 has it kill the whole container.
// Thread-safe.
class MemoryGuard {
 public:
  explicit MemoryGuard(uint64_t ceiling) : ceiling_(ceiling) {}

  // Notes what a worker uses now. False if it must stop: all together are over
  // the ceiling, and it is the largest.
  bool Allows(const void* worker, uint64_t bytes);

  // For a worker whose work has ended.
  void Forget(const void* worker);

  uint64_t ceiling() const { return ceiling_; }

 private:
  const uint64_t ceiling_;
  absl::Mutex mutex_;
  std::map<const void*, uint64_t> used_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_MEMORY_GUARD_H_
