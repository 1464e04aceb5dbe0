#include "server/worker/memory_guard.h"

#include <unistd.h>

#include <fstream>

#include "absl/strings/str_cat.h"

namespace quantd {

uint64_t MemoryBytesOf(pid_t process) {
  uint64_t mapped = 0;
  uint64_t resident = 0;
  uint64_t of_files = 0;
  std::ifstream(absl::StrCat("/proc/", process, "/statm")) >> mapped >>
      resident >> of_files;
  return resident > of_files ? (resident - of_files) * sysconf(_SC_PAGESIZE)
                             : 0;
}

bool MemoryGuard::Allows(const void* worker, uint64_t bytes) {
  uint64_t total = MemoryBytesOf(getpid());
  const absl::MutexLock lock(mutex_);
  used_[worker] = bytes;
  for (const auto& [other, used] : used_) {
    if (used > bytes) return true;
    total += used;
  }
  if (total <= ceiling_) return true;
  used_.erase(worker);  // At once, so that no second one stops for it.
  return false;
}

void MemoryGuard::Forget(const void* worker) {
  const absl::MutexLock lock(mutex_);
  used_.erase(worker);
}

}  // namespace quantd
