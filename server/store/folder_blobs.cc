#include "server/store/folder_blobs.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/sha256.h"
#include "common/shared_bytes.h"
#include "server/errors.h"
#include "server/store/blob_key.h"
#include "server/store/files.h"
#include "server/store/names.h"
#include "server/tenant.h"
#include "server/unique_fd.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kHashChunkBytes = 64 << 10;
// Blobs leave this much of the disk, or a twentieth if that is less, so that
// jobs can still record their end.
constexpr uint64_t kReservedBytes = 64 << 20;

std::optional<uint64_t> FileSize(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return error ? std::nullopt : std::optional(size);
}

absl::StatusOr<std::string> HashFile(int file, const fs::path& path,
                                     KeepGoing keep_going) {
  Sha256 hash;
  for (uint64_t offset = 0; keep_going(); offset += kHashChunkBytes) {
    ASSIGN_OR_RETURN(const std::string chunk,
                     ReadAt(file, path, offset, kHashChunkBytes));
    hash.Update(chunk);
    if (chunk.size() < kHashChunkBytes) return hash.FinishHex();
  }
  return GivenUp();
}

absl::StatusOr<UniqueFd> OpenBlob(const BlobKey& key, const fs::path& path) {
  UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.valid()) return file;
  return errno == ENOENT ? BlobAbsent(key) : FileError(errno, path);
}

}  // namespace

bool FolderBlobs::Contains(const BlobKey& key) const {
  return FileSize(NameOf(key)) == key.size();
}

absl::Status FolderBlobs::Keep(const BlobKey& key) const {
  return Contains(key) && MarkUsed(NameOf(key)) ? absl::OkStatus()
                                                : BlobAbsent(key);
}

absl::StatusOr<uint64_t> FolderBlobs::UploadedBytes(const BlobKey& key) const {
  const uint64_t size = FileSize(UploadPath(key)).value_or(0);
  if (size > key.size()) return 0;
  // A whole upload that is not yet published must not look like a stored blob.
  return size == key.size() && size > 0 ? size - 1 : size;
}

absl::StatusOr<uint64_t> FolderBlobs::WriteChunk(const BlobKey& key,
                                                 uint64_t offset,
                                                 std::string_view chunk) {
  if (Keep(key).ok()) {
    // Whoever has all the bytes can replace a damaged copy.
    absl::Status stored = offset == 0 ? Verify(key, Always) : absl::OkStatus();
    if (stored.ok()) return key.size();
    if (!IsLost(stored)) return stored;
  }
  RETURN_IF_ERROR(RequireSpace(key.size() - offset));

  const fs::path path = UploadPath(key);
  RETURN_IF_ERROR(CreateFolders(path.parent_path()));
  ASSIGN_OR_RETURN(const UniqueFd upload, OpenLocked(path, /*create=*/true));
  absl::Cleanup discard = [&path] { unlink(path.c_str()); };
  if (Contains(key)) return key.size();  // Another upload has just finished.

  uint64_t kept = FileSize(path).value_or(0);
  if (kept > key.size()) {  // Only damage makes an upload too long.
    if (ftruncate(upload.get(), 0) != 0) return FileError(errno, path);
    kept = 0;
  }
  if (offset > kept) {
    if (kept > 0) std::move(discard).Cancel();
    return absl::OutOfRangeError(
        absl::StrCat("the upload of ", key.Describe(), " resumes at offset ",
                     kept, " or before, got offset ", offset));
  }
  RETURN_IF_ERROR(WriteAt(upload.get(), path, offset, chunk));
  kept = std::max<uint64_t>(kept, offset + chunk.size());
  if (kept == key.size()) {
    RETURN_IF_ERROR(VerifyAndPublish(key, upload.get()));
  }
  std::move(discard).Cancel();
  return kept;
}

absl::Status FolderBlobs::Verify(const BlobKey& key,
                                 KeepGoing keep_going) const {
  if (durability_ != Durability::kTemporary) {
    const fs::path path = NameOf(key);
    ASSIGN_OR_RETURN(const UniqueFd file, OpenBlob(key, path));
    RETURN_IF_ERROR(DropUnlessSound(key, file.get(),
                                    HashFile(file.get(), path, keep_going)));
  }
  return RequireStored(key);
}

absl::StatusOr<std::string> FolderBlobs::ReadAll(const BlobKey& key) const {
  if (!Contains(key)) {  // It may have been cut short.
    RETURN_IF_ERROR(Verify(key, Always));
  }
  const fs::path path = NameOf(key);
  ASSIGN_OR_RETURN(const UniqueFd file, OpenBlob(key, path));
  absl::StatusOr<std::string> bytes = ReadAt(file.get(), path, 0, key.size());
  RETURN_IF_ERROR(
      DropUnlessSound(key, file.get(), bytes.ok() ? Sha256Hex(*bytes) : bytes));
  return bytes;
}

absl::StatusOr<std::string> FolderBlobs::Read(const BlobKey& key,
                                              uint64_t offset,
                                              size_t length) const {
  RETURN_IF_ERROR(RequireStored(key));
  if (offset > key.size()) {
    return absl::OutOfRangeError(absl::StrCat(
        "offset ", offset, " is past the end of ", key.Describe()));
  }
  const fs::path path = NameOf(key);
  ASSIGN_OR_RETURN(const UniqueFd file, OpenBlob(key, path));
  return ReadAt(file.get(), path, offset,
                std::min<uint64_t>(length, key.size() - offset));
}

absl::StatusOr<SharedBytes> FolderBlobs::Map(const BlobKey& key) const {
  RETURN_IF_ERROR(RequireStored(key));
  return SharedBytes::MapFile(NameOf(key));
}

absl::StatusOr<std::vector<StoredFile>> FolderBlobs::List() const {
  ASSIGN_OR_RETURN(
      std::vector<fs::path> paths,
      ListNamed(folder_ / "blobs", {IsTenantName, IsHex<2>, IsSha256}));
  std::erase_if(paths, [](const fs::path& path) {
    return !path.filename().native().starts_with(
        path.parent_path().filename().native());
  });
  ASSIGN_OR_RETURN(
      const std::vector<fs::path> uploads,
      ListNamed(folder_ / "uploads", {IsTenantName, IsUploadName}));
  paths.insert(paths.end(), uploads.begin(), uploads.end());
  std::vector<StoredFile> files;
  for (const fs::path& path : paths) {
    if (const std::optional<StoredFile> file = Stat(path)) {
      files.push_back(*file);
    }
  }
  return files;
}

uint64_t FolderBlobs::RemoveIfUnusedSince(const fs::path& name,
                                          absl::Time cutoff) const {
  return quantd::RemoveIfUnusedSince(name, cutoff);
}

absl::StatusOr<std::string> FolderBlobs::ReadUpload(const BlobKey& key,
                                                    uint64_t offset,
                                                    size_t length) const {
  const fs::path path = UploadPath(key);
  const UniqueFd upload(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return upload.valid() && !Contains(key)
             ? ReadAt(upload.get(), path, offset, length)
             : Read(key, offset, length);
}

uint64_t FolderBlobs::FreeBytes() const {
  std::error_code error;
  const fs::space_info space = fs::space(folder_, error);
  return error ? 0 : space.available;
}

absl::Status FolderBlobs::RequireSpace(uint64_t bytes) const {
  std::error_code error;
  const fs::space_info space = fs::space(folder_, error);
  if (error) return FileError(error.value(), folder_);
  const uint64_t reserved =
      std::min<uint64_t>(kReservedBytes, space.capacity / 20);
  // Some network file systems give no sizes.
  if (space.capacity == 0 || bytes + reserved <= space.available) {
    return absl::OkStatus();
  }
  return FileError(ENOSPC, folder_);
}

fs::path FolderBlobs::NameOf(const BlobKey& key) const {
  return folder_ / "blobs" / key.tenant().name() / key.sha256().substr(0, 2) /
         key.sha256();
}

fs::path FolderBlobs::UploadPath(const BlobKey& key) const {
  return folder_ / "uploads" / key.tenant().name() /
         absl::StrCat(key.sha256(), "-", key.size());
}

absl::Status FolderBlobs::RequireStored(const BlobKey& key) const {
  return Contains(key) ? absl::OkStatus() : BlobAbsent(key);
}

absl::Status FolderBlobs::DropUnlessSound(
    const BlobKey& key, int file,
    const absl::StatusOr<std::string>& sha256) const {
  if (sha256.ok() ? *sha256 == key.sha256()
                  : ErrorNumberOf(sha256.status()) != EIO) {
    return sha256.status();
  }
  const fs::path path = NameOf(key);
  // Another reader may have dropped it, and a client stored it again.
  if (IsFileAt(file, path)) {
    if (unlink(path.c_str()) == 0) {
      on_damage_(path);
    } else if (errno != ENOENT) {
      return FileError(errno, path);
    }
  }
  return DataDamaged(absl::StrCat(
      key.Describe(), " was damaged on the server's disk, and is dropped"));
}

absl::Status FolderBlobs::VerifyAndPublish(const BlobKey& key, int upload) {
  const fs::path upload_path = UploadPath(key);
  ASSIGN_OR_RETURN(const std::string sha256,
                   HashFile(upload, upload_path, Always));
  if (sha256 != key.sha256()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the bytes uploaded for ", key.Describe(),
                     " have the sha256 ", sha256, ", and were discarded"));
  }
  const fs::path blob_path = NameOf(key);
  RETURN_IF_ERROR(CreateFolders(blob_path.parent_path()));
  if (FileSize(blob_path).value_or(key.size()) != key.size()) {
    on_damage_(blob_path);
  }
  if (durability_ == Durability::kFlushed) {
    return Publish(upload, upload_path, blob_path);
  }
  std::error_code error;
  fs::rename(upload_path, blob_path, error);
  return error ? FileError(error.value(), blob_path) : absl::OkStatus();
}

}  // namespace quantd
