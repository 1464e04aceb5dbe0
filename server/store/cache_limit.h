#ifndef QUANTD_SERVER_STORE_CACHE_LIMIT_H_
#define QUANTD_SERVER_STORE_CACHE_LIMIT_H_

#include <cstdint>
#include <span>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "server/store/folder_blobs.h"

namespace quantd {

// Bounds a folder of copies, by removing those that were used longest ago. What
// is pinned stays, even past the limit. Thread-safe.
class CacheLimit {
 public:
  CacheLimit(const FolderBlobs& copies, uint64_t most_bytes)
      : copies_(copies), most_bytes_(most_bytes) {}

  BlobStore::Pin Pin(std::span<const BlobKey> keys);

  // For a blob that is about to be added.
  void MakeRoom(uint64_t bytes);

 private:
  void Trim(uint64_t room) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const FolderBlobs& copies_;
  const uint64_t most_bytes_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, int> pins_ ABSL_GUARDED_BY(mutex_);
  // What the last Trim left, and all that has been added since.
  uint64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t next_trim_at_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_CACHE_LIMIT_H_
