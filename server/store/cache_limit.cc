#include "server/store/cache_limit.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace quantd {
namespace {

// On a disk that is smaller than the limit, the cache leaves this much free.
constexpr uint64_t kSpareDiskBytes = 256 << 20;

}  // namespace

BlobStore::Pin CacheLimit::Pin(std::span<const BlobKey> keys) {
  std::vector<std::string> hashes;
  const absl::MutexLock lock(mutex_);
  for (const BlobKey& key : keys) ++pins_[hashes.emplace_back(key.sha256())];
  return {this, [this, hashes = std::move(hashes)](const void*) {
            const absl::MutexLock lock(mutex_);
            for (const std::string& hash : hashes) {
              if (--pins_[hash] == 0) pins_.erase(hash);
            }
            if (pins_.empty() && bytes_ > most_bytes_) Trim(0);
          }};
}

void CacheLimit::MakeRoom(uint64_t bytes) {
  const absl::MutexLock lock(mutex_);
  if (bytes_ + bytes >= next_trim_at_ ||
      copies_.FreeBytes() < bytes + kSpareDiskBytes) {
    Trim(bytes);
  }
  bytes_ += bytes;
}

// It frees a tenth more than it must, so that few calls list the folder.
void CacheLimit::Trim(uint64_t room) {
  std::vector<StoredFile> files =
      copies_.List().value_or(std::vector<StoredFile>());
  std::ranges::sort(files, {}, &StoredFile::last_use);
  bytes_ = 0;
  for (const StoredFile& file : files) bytes_ += file.size;
  const uint64_t on_disk = bytes_ + copies_.FreeBytes();
  const uint64_t limit =
      std::min(most_bytes_, on_disk - std::min(on_disk / 2, kSpareDiskBytes));
  for (const StoredFile& file : files) {
    if (bytes_ + room <= limit - limit / 10) break;
    if (!pins_.contains(file.path.filename().native().substr(0, 64))) {
      bytes_ -= std::min(bytes_, copies_.RemoveIfUnusedSince(
                                     file.path, absl::InfiniteFuture()));
    }
  }
  next_trim_at_ = std::max(limit, bytes_ + room + limit / 10);
}

}  // namespace quantd
