#ifndef QUANTD_SERVER_STORE_BLOB_STORE_H_
#define QUANTD_SERVER_STORE_BLOB_STORE_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/parallel.h"
#include "server/store/blob_key.h"
#include "server/store/files.h"
#include "server/tenant.h"

namespace quantd {

class FolderBlobs;

// Each tenant's blobs, named by their content. A blob that is found damaged is
// dropped, so that it can be stored again. Thread-safe.
class BlobStore {
 public:
  // Is told the name of each blob that is dropped.
  using OnDamage = std::function<void(const std::string&)>;
  // While it lives, local() keeps its copies of some blobs.
  using Pin = std::shared_ptr<const void>;

  virtual ~BlobStore() = default;

  // Marks the blob as used now, which keeps garbage collection from it for the
  // grace period. Write and Put do the same. NotFound if it is absent.
  virtual absl::Status Keep(const BlobKey& key) const = 0;

  // Where an unfinished upload resumes, through any server.
  virtual absl::StatusOr<uint64_t> UploadedBytes(const BlobKey& key) const = 0;

  // Adds a chunk to an upload, and returns how many bytes are now kept. The
  // chunk may overlap those, but not leave a gap. The last byte publishes the
  // blob, or discards the upload if the hash is wrong.
  absl::StatusOr<uint64_t> Write(const BlobKey& key, uint64_t offset,
                                 std::string_view chunk);

  // Lets other servers go on from all that an unfinished upload has.
  virtual absl::Status Flush(const BlobKey& key) = 0;

  absl::StatusOr<BlobKey> Put(const Tenant& tenant, std::string_view bytes);

  // Sees to it that local() has a sound copy. NotFound if the blob is absent,
  // and DataLoss if it was damaged.
  virtual absl::Status Verify(const BlobKey& key,
                              KeepGoing keep_going) const = 0;

  // The whole blob, verified.
  virtual absl::StatusOr<std::string> ReadAll(const BlobKey& key) const = 0;

  // The files on this machine.
  virtual const FolderBlobs& local() const = 0;
  virtual Pin PinLocally(std::span<const BlobKey> keys) const = 0;

  // How many calls are worth making at once.
  virtual size_t Concurrency() const = 0;

  // For garbage collection: the blobs and uploads of all tenants, by names that
  // only these three understand.
  virtual absl::StatusOr<std::vector<StoredFile>> List() const = 0;
  virtual std::filesystem::path NameOf(const BlobKey& key) const = 0;
  // Gives the bytes removed. Once Keep has succeeded, the blob stays until a
  // cutoff is later than that call.
  virtual uint64_t RemoveIfUnusedSince(const std::filesystem::path& name,
                                       absl::Time cutoff) const = 0;

 private:
  // The chunk lies within the blob.
  virtual absl::StatusOr<uint64_t> WriteChunk(const BlobKey& key,
                                              uint64_t offset,
                                              std::string_view chunk) = 0;
};

absl::Status BlobAbsent(const BlobKey& key);

// Whether a BlobStore's error says that the blob is not there any more.
inline bool IsLost(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsDataLoss(status);
}

// For a blob that is about to be given out.
absl::Status KeepAndVerify(const BlobStore& store, const BlobKey& key,
                           KeepGoing keep_going);

// Keep, for many blobs. Gives those that are absent, in the same order.
absl::StatusOr<std::vector<BlobKey>> KeepAll(const BlobStore& store,
                                             std::span<const BlobKey> keys);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_BLOB_STORE_H_
