#include "client/cpp/data/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "absl/status/status_macros.h"
#include "client/cpp/data/errors.h"

namespace quantd {

absl::StatusOr<std::shared_ptr<File>> File::Open(
    const std::filesystem::path& path) {
  // O_NONBLOCK: opening a named pipe would otherwise wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return BadInput(std::strerror(errno));
  auto file = std::make_shared<File>(descriptor, 0, path.string());
  struct stat info{};
  if (fstat(descriptor, &info) != 0 || !S_ISREG(info.st_mode)) {
    return BadInput("not a regular file");
  }
  file->size_ = info.st_size;
  return file;
}

absl::StatusOr<std::shared_ptr<File>> File::Temporary() {
  const std::string role = "a temporary file in " + TemporaryFolder().string();
  std::string name = TemporaryFolder() / "quantctl-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot make " + role);
  unlink(name.c_str());
  return std::make_shared<File>(descriptor, 0, role);
}

File::~File() { close(descriptor_); }

absl::StatusOr<std::string> File::Read(uint64_t offset, uint64_t length) const {
  if (offset > size_ || length > size_ - offset) {
    return BadInput("the file is truncated: it ends after ", size_, " bytes");
  }
  std::string bytes(length, '\0');
  for (uint64_t done = 0; done < length;) {
    const ssize_t count =
        pread(descriptor_, bytes.data() + done, length - done, offset + done);
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read " + role_);
    if (count == 0) return BadInput(role_, " shrank while it was being read");
    done += count;
  }
  return bytes;
}

absl::Status File::ReadChunks(uint64_t offset, uint64_t length,
                              ChunkSink sink) const {
  for (uint64_t done = 0; done < length; done += kChunkBytes) {
    ASSIGN_OR_RETURN(const std::string chunk,
                     Read(offset + done, std::min(kChunkBytes, length - done)));
    RETURN_IF_ERROR(sink(chunk));
  }
  return absl::OkStatus();
}

absl::Status File::Write(uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot write " + role_);
    bytes.remove_prefix(count);
    offset += count;
    size_ = std::max(size_, offset);
  }
  return absl::OkStatus();
}

absl::Status File::Sync() {
  if (fsync(descriptor_) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write " + role_);
}

std::filesystem::path TemporaryFolder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

absl::StatusOr<SharedBytes> MapInput(const std::filesystem::path& path,
                                     uint64_t max_bytes) {
  ASSIGN_OR_RETURN(const std::shared_ptr<File> file, File::Open(path));
  if (file->size() == 0) return BadInput("the file is empty");
  if (file->size() > max_bytes) {
    return BadInput("the file has ", file->size(), " bytes; the limit is ",
                    max_bytes);
  }
  return SharedBytes::MapFile(path);
}

}  // namespace quantd
