#include "server/store/files.h"

#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace quantd {

absl::Status FileError(int error_number, const std::filesystem::path& path) {
  const bool disk_full = error_number == ENOSPC || error_number == EDQUOT;
  return {disk_full ? absl::StatusCode::kResourceExhausted
                    : absl::StatusCode::kInternal,
          absl::StrCat("the server cannot use ", path.string(), ": ",
                       std::generic_category().message(error_number))};
}

absl::Status CreateFolders(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return error ? FileError(error.value(), path) : absl::OkStatus();
}

absl::Status WriteAt(int file, const std::filesystem::path& path,
                     uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(pwrite(file, bytes.data(), bytes.size(), offset));
    if (written < 0) return FileError(errno, path);
    bytes.remove_prefix(written);
    offset += written;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadAt(int file, const std::filesystem::path& path,
                                   uint64_t offset, size_t length) {
  std::string bytes(length, '\0');
  size_t filled = 0;
  while (filled < length) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(file, &bytes[filled], length - filled, offset + filled));
    if (count < 0) return FileError(errno, path);
    if (count == 0) break;
    filled += count;
  }
  bytes.resize(filled);
  return bytes;
}

absl::Status Publish(int file, const std::filesystem::path& from,
                     const std::filesystem::path& to) {
  if (fdatasync(file) != 0) return FileError(errno, from);
  if (std::rename(from.c_str(), to.c_str()) != 0) return FileError(errno, to);
  return absl::OkStatus();
}

}  // namespace quantd
