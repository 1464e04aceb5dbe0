#include "common/shared_bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace quantd {
namespace {

struct Mapping {
  void operator()(void* /*start*/) const { munmap(start, size); }

  void* start;
  size_t size;
};

}  // namespace

SharedBytes::SharedBytes(std::string bytes) {
  auto owner = std::make_shared<const std::string>(std::move(bytes));
  view_ = *owner;
  owner_ = std::move(owner);
}

absl::StatusOr<SharedBytes> SharedBytes::MapFile(
    const std::filesystem::path& path) {
  // O_NONBLOCK: opening a named pipe would otherwise wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return absl::ErrnoToStatus(errno, path.string());
  const absl::Cleanup closer = [file] { close(file); };

  struct stat info{};
  if (fstat(file, &info) != 0) return absl::ErrnoToStatus(errno, path.string());
  if (!S_ISREG(info.st_mode)) {
    return absl::InvalidArgumentError(
        absl::StrCat(path.string(), " is not a regular file"));
  }
  const auto size = static_cast<size_t>(info.st_size);
  if (size == 0) return SharedBytes();

  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, path.string());
  return SharedBytes({static_cast<const char*>(start), size},
                     std::shared_ptr<void>(start, Mapping{start, size}));
}

void SharedBytes::DropPages() const {
  if (const auto* mapping = std::get_deleter<Mapping>(owner_)) {
    madvise(mapping->start, mapping->size, MADV_DONTNEED);
  }
}

}  // namespace quantd
