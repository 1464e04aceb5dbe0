#ifndef QUANTD_SERVER_STORE_PIECE_STORE_H_
#define QUANTD_SERVER_STORE_PIECE_STORE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/store/blob_store.h"
#include "server/store/manifest.pb.h"
#include "server/store/object_store.h"

namespace quantd {

// Blobs as objects:
//
//   blobs/TENANT/SHA256-SIZE              a Manifest
//   pieces/TENANT/SHA256-SIZE/COPY-HASH   up to 8 MiB of the blob; never
//   changed
//
// A bucket can neither append, rename nor touch. So an upload, a use and a
// removal are each a conditional write of the small manifest, and of a use and
// a removal only one can win. Thread-safe.
class PieceStore {
 public:
  using Manifest = server::Manifest;
  // Gives so many bytes of the blob, from an offset.
  using Source =
      absl::FunctionRef<absl::StatusOr<std::string>(uint64_t, size_t)>;

  struct Options {
    uint64_t piece_bytes = 8 << 20;
    // One write of a manifest stands for all uses within this time.
    absl::Duration use_lasts;
  };

  PieceStore(ObjectStore& objects, Options options,
             BlobStore::OnDamage on_damage)
      : objects_(objects),
        options_(options),
        on_damage_(std::move(on_damage)) {}

  uint64_t piece_bytes() const { return options_.piece_bytes; }

  // The manifest of a blob or of its upload, which then counts as used.
  absl::StatusOr<Manifest> Use(const BlobKey& key) const;

  // Drops the blob if the piece is missing or damaged.
  absl::StatusOr<std::string> ReadPiece(const BlobKey& key,
                                        const Manifest& manifest,
                                        int index) const;

  // Stores the blob's first `length` bytes, and gives how many are stored then.
  // With all of them it checks the hash, and replaces any piece that another
  // upload got wrong.
  absl::StatusOr<uint64_t> Extend(const BlobKey& key, uint64_t length,
                                  Source source) const;

  void DiscardUpload(const BlobKey& key) const;

  // As in BlobStore. A name is TENANT/SHA256-SIZE.
  absl::StatusOr<std::vector<StoredFile>> List() const;
  static std::string NameOf(const BlobKey& key);
  absl::StatusOr<uint64_t> RemoveIfUnusedSince(const std::string& name,
                                               absl::Time cutoff) const;

 private:
  struct Versioned {
    Manifest manifest;
    std::string version;
  };

  // NotFound if it is absent. A damaged one is dropped.
  absl::StatusOr<Versioned> Read(const std::string& name) const;
  // Marks it as used.
  absl::Status Write(const BlobKey& key, Versioned& stored) const;
  // Deletes the manifest if `is_due`, and gives it then.
  absl::StatusOr<Manifest> DeleteIf(
      const std::string& name,
      absl::FunctionRef<bool(const Manifest&)> is_due) const;

  ObjectStore& objects_;
  const Options options_;
  const BlobStore::OnDamage on_damage_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_PIECE_STORE_H_
