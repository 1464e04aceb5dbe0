#ifndef QUANTD_SERVER_STORE_FOLDER_BLOBS_H_
#define QUANTD_SERVER_STORE_FOLDER_BLOBS_H_

#include <filesystem>
#include <string>
#include <utility>

#include "common/shared_bytes.h"
#include "server/store/blob_store.h"

namespace quantd {

enum class Durability {
  kFlushed,
  kCache,      // A bucket has the blobs too, so they are not flushed.
  kTemporary,  // It ends with its server, so they are not verified again
               // either.
};

// Blobs as files under the data folder:
//
//   blobs/TENANT/AB/SHA256       whole and verified; never changed
//   uploads/TENANT/SHA256-SIZE   the first bytes of an unfinished upload
//
// All state is in the files, so any processes may share a folder. Uploads of
// one blob share a file and lock it for a chunk at a time, so a stalled one
// holds up no other.
class FolderBlobs final : public BlobStore {
 public:
  explicit FolderBlobs(
      std::filesystem::path folder,
      Durability durability = Durability::kFlushed,
      OnDamage on_damage = [](const std::string&) {})
      : folder_(std::move(folder)),
        durability_(durability),
        on_damage_(std::move(on_damage)) {}

  absl::Status Keep(const BlobKey& key) const override;
  absl::StatusOr<uint64_t> UploadedBytes(const BlobKey& key) const override;
  absl::Status Flush(const BlobKey&) override { return absl::OkStatus(); }
  absl::Status Verify(const BlobKey& key, KeepGoing keep_going) const override;
  absl::StatusOr<std::string> ReadAll(const BlobKey& key) const override;
  const FolderBlobs& local() const override { return *this; }
  Pin PinLocally(std::span<const BlobKey>) const override { return nullptr; }
  size_t Concurrency() const override { return 1; }
  absl::StatusOr<std::vector<StoredFile>> List() const override;
  // The blob's path.
  std::filesystem::path NameOf(const BlobKey& key) const override;
  uint64_t RemoveIfUnusedSince(const std::filesystem::path& name,
                               absl::Time cutoff) const override;

  bool Contains(const BlobKey& key) const;

  // These two trust the bytes, so call Verify first.

  // Up to `length` bytes. Unlike Map, it leaves nothing else resident.
  absl::StatusOr<std::string> Read(const BlobKey& key, uint64_t offset,
                                   size_t length) const;

  // A new mapping, which lasts as long as the result.
  absl::StatusOr<SharedBytes> Map(const BlobKey& key) const;

  // The same as Read, of an upload that may or may not have finished.
  absl::StatusOr<std::string> ReadUpload(const BlobKey& key, uint64_t offset,
                                         size_t length) const;

  // On the folder's disk.
  uint64_t FreeBytes() const;

 private:
  absl::StatusOr<uint64_t> WriteChunk(const BlobKey& key, uint64_t offset,
                                      std::string_view chunk) override;
  absl::Status RequireSpace(uint64_t bytes) const;
  std::filesystem::path UploadPath(const BlobKey& key) const;
  absl::Status RequireStored(const BlobKey& key) const;
  absl::Status VerifyAndPublish(const BlobKey& key, int upload);
  // `sha256` is what reading `file`, the blob's, gave.
  absl::Status DropUnlessSound(const BlobKey& key, int file,
                               const absl::StatusOr<std::string>& sha256) const;

  const std::filesystem::path folder_;
  const Durability durability_;
  const OnDamage on_damage_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_FOLDER_BLOBS_H_
