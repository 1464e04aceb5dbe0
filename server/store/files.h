// File operations of the data folder, with errors as statuses.
#ifndef QUANTD_SERVER_STORE_FILES_H_
#define QUANTD_SERVER_STORE_FILES_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace quantd {

// ResourceExhausted for a full disk. Anything else is Internal: a missing or
// forbidden file here is the server's fault, and never the caller's.
absl::Status FileError(int error_number, const std::filesystem::path& path);

absl::Status CreateFolders(const std::filesystem::path& path);

// Here `path` only names the open file in errors.
absl::Status WriteAt(int file, const std::filesystem::path& path,
                     uint64_t offset, std::string_view bytes);

// Gives fewer than `length` bytes only at the end of the file.
absl::StatusOr<std::string> ReadAt(int file, const std::filesystem::path& path,
                                   uint64_t offset, size_t length);

// Flushes the open file at `from` and renames it, so that even after a power
// cut `to` is either absent or whole.
absl::Status Publish(int file, const std::filesystem::path& from,
                     const std::filesystem::path& to);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_FILES_H_
