#ifndef QUANTD_SERVER_STORE_BLOB_STORE_H_
#define QUANTD_SERVER_STORE_BLOB_STORE_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/shared_bytes.h"
#include "server/store/blob_key.h"
#include "server/store/files.h"
#include "server/tenant.h"

namespace quantd {

// Flushing, and verifying a blob again, are wasted on a folder that ends with
// its server.
enum class Durability { kFlushed, kTemporary };

// Content-addressed files under the data folder:
//
//   blobs/TENANT/AB/SHA256       whole and verified; never changed
//   uploads/TENANT/SHA256-SIZE   the first bytes of an unfinished upload
//
// A blob that is found damaged is dropped, so that it can be stored again.
// All state is in the files, so any threads and processes may share a folder.
class BlobStore {
 public:
  // Is told the path of each blob that is dropped.
  using OnDamage = std::function<void(const std::string&)>;
  // Is asked often during long work. False ends that with Cancelled.
  using KeepGoing = absl::FunctionRef<bool()>;

  explicit BlobStore(
      std::filesystem::path folder,
      Durability durability = Durability::kFlushed,
      OnDamage on_damage = [](const std::string&) {})
      : folder_(std::move(folder)),
        durability_(durability),
        on_damage_(std::move(on_damage)) {}

  bool Contains(const BlobKey& key) const;

  // Like Contains, and marks the blob as used now, which keeps garbage
  // collection from it for the grace period. Write and Put do the same.
  bool Keep(const BlobKey& key) const;

  // How much of an unfinished upload is kept.
  uint64_t UploadedBytes(const BlobKey& key) const;

  // Adds a chunk to an upload, and returns how many bytes are now kept. The
  // chunk may overlap those, but not leave a gap. The last byte publishes the
  // blob, or discards the upload if the hash is wrong. Uploads of one blob
  // share a file and lock it for a chunk at a time, so a stalled one holds up
  // no other.
  absl::StatusOr<uint64_t> Write(const BlobKey& key, uint64_t offset,
                                 std::string_view chunk);

  absl::StatusOr<BlobKey> Put(const Tenant& tenant, std::string_view bytes);

  // Hashes the blob. NotFound if it is absent, and DataLoss if it was damaged.
  absl::Status Verify(const BlobKey& key, KeepGoing keep_going) const;

  // The whole blob, verified.
  absl::StatusOr<std::string> ReadAll(const BlobKey& key) const;

  // These two trust the bytes, so call Verify first.

  // Up to `length` bytes. Unlike Map, it leaves nothing else resident.
  absl::StatusOr<std::string> Read(const BlobKey& key, uint64_t offset,
                                   size_t length) const;

  // A new mapping, which lasts as long as the result.
  absl::StatusOr<SharedBytes> Map(const BlobKey& key) const;

  // For garbage collection: the blobs and uploads of all tenants.
  absl::StatusOr<std::vector<StoredFile>> ListFiles() const;
  std::filesystem::path BlobPath(const BlobKey& key) const;

  // On the folder's disk.
  uint64_t FreeBytes() const;

 private:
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

// Whether a BlobStore's error says that the blob is not there any more.
inline bool IsLost(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsDataLoss(status);
}

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_BLOB_STORE_H_
