#include "server/store/piece_store.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/random_name.h"
#include "common/sha256.h"
#include "server/errors.h"
#include "server/store/names.h"

namespace quantd {
namespace {

using server::Manifest;

constexpr uint64_t kLargestPieceBytes = 64 << 20;
// A listing's times may be cut to whole seconds.
constexpr absl::Duration kListedTimeError = absl::Seconds(1);

std::string ManifestKey(const std::string& name) { return "blobs/" + name; }

std::string PiecesFolder(const std::string& name) {
  return absl::StrCat("pieces/", name, "/");
}

std::string PieceKey(const BlobKey& key, const std::string& copy,
                     const std::string& hash) {
  return absl::StrCat(PiecesFolder(PieceStore::NameOf(key)), copy, "-", hash);
}

bool IsPieceName(std::string_view name) {
  return name.size() > 33 && IsId(name.substr(0, 32)) && name[32] == '-' &&
         IsSha256(name.substr(33));
}

bool IsWellFormed(const Manifest& manifest) {
  const uint64_t piece = manifest.piece_bytes();
  return IsId(manifest.copy()) && piece > 0 && piece <= kLargestPieceBytes &&
         std::ranges::all_of(manifest.pieces(), IsSha256) &&
         std::cmp_equal(manifest.pieces_size(),
                        (manifest.stored_bytes() + piece - 1) / piece);
}

}  // namespace

std::string PieceStore::NameOf(const BlobKey& key) {
  return absl::StrCat(key.tenant().name(), "/", key.sha256(), "-", key.size());
}

absl::StatusOr<Manifest> PieceStore::Use(const BlobKey& key) const {
  return UntilUncontested([&]() -> absl::StatusOr<Manifest> {
    absl::StatusOr<Versioned> stored = Read(NameOf(key));
    if (absl::IsNotFound(stored.status())) return BlobAbsent(key);
    RETURN_IF_ERROR(stored.status());
    if (stored->manifest.used_until() < absl::GetCurrentTimeNanos()) {
      RETURN_IF_ERROR(Write(key, *stored));
    }
    return std::move(stored->manifest);
  });
}

absl::StatusOr<std::string> PieceStore::ReadPiece(const BlobKey& key,
                                                  const Manifest& manifest,
                                                  int index) const {
  const std::string& hash = manifest.pieces(index);
  // A fault on the way must not cost the blob.
  for (int tries = 0; tries < 2; ++tries) {
    absl::StatusOr<ObjectStore::Object> piece =
        objects_.Get(PieceKey(key, manifest.copy(), hash));
    if (!piece.ok() && !IsLost(piece.status())) return piece.status();
    if (piece.ok() && Sha256Hex(piece->bytes) == hash) {
      return std::move(piece->bytes);
    }
  }
  absl::Status dropped = DeleteIf(NameOf(key), [&](const Manifest& now) {
                           return now.copy() == manifest.copy();
                         }).status();
  if (absl::IsUnavailable(dropped)) return dropped;
  if (!dropped.ok()) return BlobAbsent(key);  // It was removed meanwhile.
  on_damage_(ManifestKey(NameOf(key)));
  return DataDamaged(key.Describe() +
                     " was damaged in the store, and is dropped");
}

absl::StatusOr<uint64_t> PieceStore::Extend(const BlobKey& key, uint64_t length,
                                            Source source) const {
  const bool is_whole = length == key.size();
  std::set<std::string> sent;
  return UntilUncontested([&]() -> absl::StatusOr<uint64_t> {
    absl::StatusOr<Versioned> stored = Read(NameOf(key));
    if (absl::IsNotFound(stored.status())) {
      Manifest& fresh = stored.emplace().manifest;
      fresh.set_copy(RandomName());
      fresh.set_piece_bytes(options_.piece_bytes);
    }
    RETURN_IF_ERROR(stored.status());
    Manifest& manifest = stored->manifest;
    if (!stored->version.empty() && manifest.stored_bytes() >= length) {
      if (manifest.used_until() < absl::GetCurrentTimeNanos()) {
        RETURN_IF_ERROR(Write(key, *stored));
      }
      return manifest.stored_bytes();
    }
    const uint64_t step = manifest.piece_bytes();
    Sha256 whole_hash;
    for (uint64_t i = is_whole ? 0 : manifest.stored_bytes() / step;
         i * step < length; ++i) {
      const size_t size = std::min(step, length - i * step);
      ASSIGN_OR_RETURN(const std::string piece, source(i * step, size));
      if (piece.size() != size) return BlobAbsent(key);
      if (is_whole) whole_hash.Update(piece);
      if (std::cmp_equal(i, manifest.pieces_size())) manifest.add_pieces();
      const std::string hash = Sha256Hex(piece);
      if (std::exchange(*manifest.mutable_pieces(i), hash) == hash) continue;
      const std::string piece_key = PieceKey(key, manifest.copy(), hash);
      if (!sent.insert(piece_key).second) continue;
      RETURN_IF_ERROR(objects_.Put(piece_key, piece, ObjectStore::kAlways));
    }
    if (is_whole && whole_hash.FinishHex() != key.sha256()) {
      return DataDamaged(key.Describe() + " was damaged on the server's disk");
    }
    manifest.set_stored_bytes(length);
    RETURN_IF_ERROR(Write(key, *stored));
    return length;
  });
}

void PieceStore::DiscardUpload(const BlobKey& key) const {
  DeleteIf(NameOf(key), [&](const Manifest& manifest) {
    return manifest.stored_bytes() < key.size();
  }).IgnoreError();
}

absl::StatusOr<std::vector<StoredFile>> PieceStore::List() const {
  std::map<std::string, StoredFile> by_name;
  const auto add = [&](const std::string& folder, bool has_data,
                       std::initializer_list<NameTest> tests) -> absl::Status {
    ASSIGN_OR_RETURN(const auto entries, objects_.ListAll(folder));
    for (const ObjectStore::Entry& entry : entries) {
      const std::vector<std::string> parts = PartsOfKey(entry.key, tests);
      if (parts.empty()) continue;
      const std::string name = absl::StrCat(parts[1], "/", parts[2]);
      StoredFile& blob = by_name[name];
      blob.path = name;
      blob.size += has_data ? entry.size : 0;
      blob.last_use = std::max(blob.last_use, entry.modified);
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(
      add("blobs/", false, {IsAnyName, IsTenantName, IsUploadName}));
  RETURN_IF_ERROR(add("pieces/", true,
                      {IsAnyName, IsTenantName, IsUploadName, IsPieceName}));
  std::vector<StoredFile> blobs;
  blobs.reserve(by_name.size());
  for (auto& [name, blob] : by_name) blobs.push_back(std::move(blob));
  return blobs;
}

absl::StatusOr<uint64_t> PieceStore::RemoveIfUnusedSince(
    const std::string& name, absl::Time cutoff) const {
  const std::string folder = PiecesFolder(name);
  const absl::StatusOr<Manifest> removed =
      DeleteIf(name, [&](const Manifest& manifest) {
        return absl::FromUnixNanos(manifest.used_until()) < cutoff;
      });
  if (!removed.ok() && !absl::IsNotFound(removed.status())) {
    return removed.status();
  }
  ASSIGN_OR_RETURN(const auto pieces, objects_.ListAll(folder));
  uint64_t bytes = 0;
  for (const ObjectStore::Entry& piece : pieces) {
    const std::string piece_name = piece.key.substr(folder.size());
    // A young piece of another copy is an upload's, whose manifest may be yet
    // to come.
    const bool is_dead =
        (removed.ok() && piece_name.starts_with(removed->copy())) ||
        piece.modified + kListedTimeError < cutoff;
    if (!is_dead || !IsPieceName(piece_name)) continue;
    RETURN_IF_ERROR(objects_.Delete(piece.key, ObjectStore::kAlways));
    bytes += piece.size;
  }
  return bytes;
}

absl::StatusOr<PieceStore::Versioned> PieceStore::Read(
    const std::string& name) const {
  const std::string key = ManifestKey(name);
  ASSIGN_OR_RETURN(ObjectStore::Object object, objects_.Get(key));
  Versioned stored = {.version = std::move(object.version)};
  if (stored.manifest.ParseFromString(object.bytes) &&
      IsWellFormed(stored.manifest)) {
    return stored;
  }
  RETURN_IF_ERROR(objects_.Delete(key, stored.version));
  on_damage_(key);
  return absl::NotFoundError(key + " was damaged");
}

absl::Status PieceStore::Write(const BlobKey& key, Versioned& stored) const {
  stored.manifest.set_used_until(
      absl::ToUnixNanos(absl::Now() + options_.use_lasts));
  return objects_.Put(ManifestKey(NameOf(key)),
                      stored.manifest.SerializeAsString(), stored.version);
}

absl::StatusOr<Manifest> PieceStore::DeleteIf(
    const std::string& name,
    absl::FunctionRef<bool(const Manifest&)> is_due) const {
  return UntilUncontested([&]() -> absl::StatusOr<Manifest> {
    ASSIGN_OR_RETURN(Versioned stored, Read(name));
    if (!is_due(stored.manifest)) {
      return absl::FailedPreconditionError("the blob stays");
    }
    RETURN_IF_ERROR(objects_.Delete(ManifestKey(name), stored.version));
    return std::move(stored.manifest);
  });
}

}  // namespace quantd
