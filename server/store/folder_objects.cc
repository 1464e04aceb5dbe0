#include "server/store/folder_objects.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "common/sha256.h"
#include "server/store/files.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

// A fault of one file, unlike a lack of memory or of descriptors.
bool IsUnreadable(int error_number) {
  return error_number == EIO || error_number == EACCES ||
         error_number == EISDIR;
}

class FolderObjects final : public ObjectStore {
 public:
  explicit FolderObjects(fs::path root) : root_(std::move(root)) {}

  absl::StatusOr<Object> Get(const std::string& key) const override {
    const fs::path path = root_ / key;
    absl::StatusOr<std::string> bytes = ReadFile(path);
    if (IsUnreadable(ErrorNumberOf(bytes.status()))) {
      return absl::DataLossError(bytes.status().message());
    }
    RETURN_IF_ERROR(bytes.status());
    std::string version = Sha256Hex(*bytes);
    return Object{*std::move(bytes), std::move(version),
                  Stat(path).value_or(StoredFile()).last_use};
  }

  absl::Status Put(const std::string& key, std::string_view bytes,
                   Condition condition) override {
    const fs::path path = root_ / key;
    if (condition && condition != kAbsent) {
      ASSIGN_OR_RETURN(const UniqueFd lock, LockVersion(key, *condition));
      return ReplaceFile(root_, path, bytes);
    }
    absl::Status status;
    // Deleting the last object in a folder takes the folder away.
    for (int tries = 0; tries < 10; ++tries) {
      status = CreateFolders(path.parent_path());
      if (status.ok()) {
        status = ReplaceFile(root_, path, bytes,
                             condition ? IfExists::kFail : IfExists::kReplace);
      }
      if (ErrorNumberOf(status) != ENOENT) break;
    }
    if (ErrorNumberOf(status) == EEXIST) return ConditionFailed(key);
    RETURN_IF_ERROR(status);
    // A record's own folder is new too.
    return condition ? SyncFolder(path.parent_path().parent_path()) : status;
  }

  absl::Status Delete(const std::string& key, Condition condition) override {
    const fs::path path = root_ / key;
    ASSIGN_OR_RETURN(const UniqueFd lock,
                     condition ? LockVersion(key, *condition) : UniqueFd(-1));
    if (std::remove(path.c_str()) != 0) {
      return errno == ENOENT ? absl::OkStatus() : FileError(errno, path);
    }
    if (condition) SyncFolder(path.parent_path()).IgnoreError();
    // The folders at the top, and those of tenants, stay.
    if (std::ranges::count(key, '/') > 2) rmdir(path.parent_path().c_str());
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<Entry>> List(const std::string& folder,
                                          const std::string& after,
                                          size_t limit) const override {
    std::vector<std::string> keys;
    RETURN_IF_ERROR(AddKeys(folder, keys));
    std::ranges::sort(keys);
    keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
    std::vector<Entry> entries;
    for (auto key = std::ranges::upper_bound(keys, after);
         key != keys.end() && entries.size() < limit; ++key) {
      if (const std::optional<StoredFile> file = Stat(root_ / *key)) {
        entries.push_back({*key, file->size, file->last_use});
      }
    }
    return entries;
  }

 private:
  absl::StatusOr<UniqueFd> LockVersion(const std::string& key,
                                       std::string_view version) const {
    absl::StatusOr<UniqueFd> lock = OpenLocked(root_ / key, /*create=*/false);
    if (absl::IsNotFound(lock.status())) return ConditionFailed(key);
    RETURN_IF_ERROR(lock.status());
    // Through the locked descriptor: on NFS, closing another ends the lock.
    const uint64_t size = Stat(root_ / key).value_or(StoredFile()).size;
    ASSIGN_OR_RETURN(const std::string bytes,
                     ReadAt(lock->get(), root_ / key, 0, size));
    if (Sha256Hex(bytes) != version) return ConditionFailed(key);
    return lock;
  }

  absl::Status AddKeys(const std::string& folder,
                       std::vector<std::string>& keys) const {
    std::vector<fs::path> entries;
    // Reading a folder may miss a file that is being replaced. So each record
    // has a folder to itself, which then seems empty.
    for (int tries = 0; tries < 3 && entries.empty(); ++tries) {
      ASSIGN_OR_RETURN(entries, ListFolder(root_ / folder));
    }
    for (const fs::path& entry : entries) {
      std::string key = folder + entry.filename().native();
      std::error_code gone;
      if (fs::is_directory(entry, gone)) {
        RETURN_IF_ERROR(AddKeys(key + "/", keys));
      } else {
        keys.push_back(std::move(key));
      }
    }
    return absl::OkStatus();
  }

  const fs::path root_;
};

}  // namespace

std::unique_ptr<ObjectStore> OpenFolderObjects(fs::path folder) {
  return std::make_unique<FolderObjects>(std::move(folder));
}

}  // namespace quantd
