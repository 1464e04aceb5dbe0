#ifndef QUANTD_SERVER_STORE_BUCKET_BLOBS_H_
#define QUANTD_SERVER_STORE_BUCKET_BLOBS_H_

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>

#include "server/store/blob_store.h"
#include "server/store/cache_limit.h"
#include "server/store/folder_blobs.h"
#include "server/store/piece_store.h"

namespace quantd {

// Blobs in a bucket, with copies of some in a folder of this node's own. Every
// byte passes through that folder, where uploads are verified and workers map
// their inputs.
class BucketBlobs final : public BlobStore {
 public:
  BucketBlobs(ObjectStore& bucket, PieceStore::Options options,
              const std::filesystem::path& cache_folder, uint64_t cache_bytes,
              const OnDamage& on_damage)
      : pieces_(bucket, options, on_damage),
        copies_(cache_folder, Durability::kCache, on_damage),
        limit_(copies_, cache_bytes) {}

  absl::Status Keep(const BlobKey& key) const override;
  absl::StatusOr<uint64_t> UploadedBytes(const BlobKey& key) const override;
  absl::Status Flush(const BlobKey& key) override;
  absl::Status Verify(const BlobKey& key, KeepGoing keep_going) const override;
  absl::StatusOr<std::string> ReadAll(const BlobKey& key) const override;
  const FolderBlobs& local() const override { return copies_; }
  Pin PinLocally(std::span<const BlobKey> keys) const override {
    return limit_.Pin(keys);
  }
  size_t Concurrency() const override { return 8; }
  absl::StatusOr<std::vector<StoredFile>> List() const override {
    return pieces_.List();
  }
  std::filesystem::path NameOf(const BlobKey& key) const override {
    return PieceStore::NameOf(key);
  }
  uint64_t RemoveIfUnusedSince(const std::filesystem::path& name,
                               absl::Time cutoff) const override {
    return pieces_.RemoveIfUnusedSince(name, cutoff).value_or(0);
  }

 private:
  absl::StatusOr<uint64_t> WriteChunk(const BlobKey& key, uint64_t offset,
                                      std::string_view chunk) override;
  // Copies all the manifest's pieces to the folder.
  absl::Status Download(const BlobKey& key, const server::Manifest& manifest,
                        KeepGoing keep_going) const;
  // Gives whether that was the last of them.
  absl::StatusOr<bool> DownloadMore(const BlobKey& key,
                                    const server::Manifest& manifest,
                                    KeepGoing keep_going) const;
  absl::StatusOr<uint64_t> Upload(const BlobKey& key, uint64_t length) const;

  const PieceStore pieces_;
  mutable FolderBlobs copies_;
  mutable CacheLimit limit_;
  mutable absl::Mutex mutex_;
  mutable std::set<BlobKey> downloading_ ABSL_GUARDED_BY(mutex_);
  mutable int pieces_in_memory_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_BUCKET_BLOBS_H_
