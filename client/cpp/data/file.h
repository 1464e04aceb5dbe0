#ifndef QUANTD_CLIENT_CPP_DATA_FILE_H_
#define QUANTD_CLIENT_CPP_DATA_FILE_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "common/shared_bytes.h"

namespace quantd {

// The most that the client holds of any stream at a time.
inline constexpr uint64_t kChunkBytes = 256 << 10;

using ChunkSink = absl::FunctionRef<absl::Status(std::string_view)>;

// An open regular file. Not thread-safe.
class File {
 public:
  // For reading. Failure is InvalidArgument, and the caller names the file.
  static absl::StatusOr<std::shared_ptr<File>> Open(
      const std::filesystem::path& path);
  // An empty file in TMPDIR. It has no name, so it cannot outlive the process.
  static absl::StatusOr<std::shared_ptr<File>> Temporary();

  // Takes over the descriptor. `role` is what write errors call the file.
  File(int descriptor, uint64_t size, std::string role)
      : descriptor_(descriptor), size_(size), role_(std::move(role)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  uint64_t size() const { return size_; }

  // A range past the end is InvalidArgument.
  absl::StatusOr<std::string> Read(uint64_t offset, uint64_t length) const;
  absl::Status ReadChunks(uint64_t offset, uint64_t length,
                          ChunkSink sink) const;

  absl::Status Write(uint64_t offset, std::string_view bytes);
  absl::Status Append(std::string_view bytes) { return Write(size_, bytes); }
  absl::Status Sync();

 private:
  int descriptor_;
  uint64_t size_;
  std::string role_;
};

// TMPDIR, or /tmp.
std::filesystem::path TemporaryFolder();

// Maps a file that holds one model, sample or table. Errors are as for Open.
absl::StatusOr<SharedBytes> MapInput(const std::filesystem::path& path,
                                     uint64_t max_bytes);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_FILE_H_
