#include "server/store/bucket_blobs.h"

#include <algorithm>
#include <vector>

#include "absl/status/status_macros.h"
#include "server/errors.h"

namespace quantd {
namespace {

// One connection to S3 gives less than a node's network can take.
constexpr int kPiecesAtOnce = 4;
// Of all downloads together.
constexpr int kMostPiecesInMemory = 12;

}  // namespace

absl::Status BucketBlobs::Keep(const BlobKey& key) const {
  ASSIGN_OR_RETURN(const server::Manifest manifest, pieces_.Use(key));
  return manifest.stored_bytes() == key.size() ? absl::OkStatus()
                                               : BlobAbsent(key);
}

absl::StatusOr<uint64_t> BucketBlobs::UploadedBytes(const BlobKey& key) const {
  const absl::StatusOr<server::Manifest> manifest = pieces_.Use(key);
  if (absl::IsNotFound(manifest.status())) return 0;
  RETURN_IF_ERROR(manifest.status());
  return manifest->stored_bytes() < key.size() ? manifest->stored_bytes() : 0;
}

absl::StatusOr<uint64_t> BucketBlobs::WriteChunk(const BlobKey& key,
                                                 uint64_t offset,
                                                 std::string_view chunk) {
  const Pin pin = PinLocally({&key, 1});
  ASSIGN_OR_RETURN(const uint64_t here, copies_.UploadedBytes(key));
  if (offset == 0 || (offset > here && !copies_.Contains(key))) {
    const absl::StatusOr<server::Manifest> manifest = pieces_.Use(key);
    if (!manifest.ok() && !IsLost(manifest.status())) return manifest.status();
    if (manifest.ok() && manifest->stored_bytes() == key.size()) {
      return key.size();
    }
    limit_.MakeRoom(key.size() - here);
    if (manifest.ok() && offset > 0) {  // It began on another server.
      absl::Status caught_up = Download(key, *manifest, Always);
      if (!caught_up.ok() && !IsLost(caught_up)) return caught_up;
    }
  }
  absl::StatusOr<uint64_t> kept = copies_.Write(key, offset, chunk);
  if (absl::IsInvalidArgument(kept.status())) pieces_.DiscardUpload(key);
  RETURN_IF_ERROR(kept.status());
  if (*kept == key.size()) return Upload(key, key.size());

  const uint64_t end = offset + chunk.size();
  const uint64_t whole_pieces_end = end - end % pieces_.piece_bytes();
  if (whole_pieces_end <= offset) return kept;
  ASSIGN_OR_RETURN(const uint64_t stored, Upload(key, whole_pieces_end));
  return stored == key.size() ? stored : *kept;
}

absl::Status BucketBlobs::Flush(const BlobKey& key) {
  ASSIGN_OR_RETURN(const uint64_t here, copies_.UploadedBytes(key));
  return here == 0 ? absl::OkStatus() : Upload(key, here).status();
}

absl::Status BucketBlobs::Verify(const BlobKey& key,
                                 KeepGoing keep_going) const {
  const Pin pin = PinLocally({&key, 1});
  copies_.Keep(key).IgnoreError();
  absl::Status status = copies_.Verify(key, keep_going);
  if (!IsLost(status)) return status;

  ASSIGN_OR_RETURN(const server::Manifest manifest, pieces_.Use(key));
  if (manifest.stored_bytes() != key.size()) return BlobAbsent(key);
  limit_.MakeRoom(key.size());
  status = Download(key, manifest, keep_going);
  // An upload of wrong bytes may have shared the file, which is then discarded.
  if (absl::IsInvalidArgument(status) || absl::IsOutOfRange(status)) {
    status = Download(key, manifest, keep_going);
  }
  if (!absl::IsInvalidArgument(status)) return status;
  return DataDamaged(key.Describe() + " has a wrong manifest in the store");
}

absl::StatusOr<std::string> BucketBlobs::ReadAll(const BlobKey& key) const {
  const Pin pin = PinLocally({&key, 1});
  copies_.Keep(key).IgnoreError();
  absl::StatusOr<std::string> bytes = copies_.ReadAll(key);
  if (!IsLost(bytes.status())) return bytes;
  RETURN_IF_ERROR(Verify(key, Always));
  return copies_.ReadAll(key);
}

absl::Status BucketBlobs::Download(const BlobKey& key,
                                   const server::Manifest& manifest,
                                   KeepGoing keep_going) const {
  if (key.size() == 0) return copies_.Write(key, 0, "").status();
  // Those who want one blob take turns, and each goes on from what is there.
  const int count = std::min(kPiecesAtOnce, manifest.pieces_size());
  const auto may_begin = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !downloading_.contains(key) &&
           pieces_in_memory_ + count <= kMostPiecesInMemory;
  };
  while (keep_going()) {
    const bool has_turn = mutex_.LockWhenWithTimeout(
        absl::Condition(&may_begin), absl::Milliseconds(50));
    if (has_turn) {
      downloading_.insert(key);
      pieces_in_memory_ += count;
    }
    mutex_.unlock();
    if (!has_turn) continue;
    const absl::StatusOr<bool> is_done =
        DownloadMore(key, manifest, keep_going);
    const absl::MutexLock lock(mutex_);
    downloading_.erase(key);
    pieces_in_memory_ -= count;
    if (is_done.value_or(true)) return is_done.status();
  }
  return GivenUp();
}

absl::StatusOr<bool> BucketBlobs::DownloadMore(const BlobKey& key,
                                               const server::Manifest& manifest,
                                               KeepGoing keep_going) const {
  ASSIGN_OR_RETURN(uint64_t kept, copies_.UploadedBytes(key));
  if (copies_.Contains(key) || kept >= manifest.stored_bytes()) return true;
  const int first = static_cast<int>(kept / manifest.piece_bytes());
  std::vector<absl::StatusOr<std::string>> pieces(
      std::min(kPiecesAtOnce, manifest.pieces_size() - first));
  RETURN_IF_ERROR(ForEachInParallel(
      pieces.size(), pieces.size(), keep_going, [&](size_t i, KeepGoing) {
        pieces[i] = pieces_.ReadPiece(key, manifest, first + i);
        return absl::OkStatus();
      }));
  // What came before a failed piece is kept for the next try.
  for (size_t i = 0; i < pieces.size(); ++i) {
    RETURN_IF_ERROR(pieces[i].status());
    ASSIGN_OR_RETURN(
        kept,
        copies_.Write(key, (first + i) * manifest.piece_bytes(), *pieces[i]));
  }
  return kept >= manifest.stored_bytes();
}

absl::StatusOr<uint64_t> BucketBlobs::Upload(const BlobKey& key,
                                             uint64_t length) const {
  return pieces_.Extend(key, length, [&](uint64_t offset, size_t size) {
    return copies_.ReadUpload(key, offset, size);
  });
}

}  // namespace quantd
