#ifndef QUANTD_COMMON_SHARED_BYTES_H_
#define QUANTD_COMMON_SHARED_BYTES_H_

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace quantd {

// Immutable bytes that are cheap to copy: a view, and a share in whatever keeps
// the view valid.
class SharedBytes {
 public:
  SharedBytes() = default;
  explicit SharedBytes(std::string bytes);
  SharedBytes(std::string_view view, std::shared_ptr<const void> owner)
      : view_(view), owner_(std::move(owner)) {}

  // Maps a regular file. Pages cost memory only once read, and only until the
  // last copy is gone.
  static absl::StatusOr<SharedBytes> MapFile(const std::filesystem::path& path);

  std::string_view view() const { return view_; }
  size_t size() const { return view_.size(); }

  // Gives back the memory of a mapped file's pages, until they are read again.
  // Other bytes are left alone.
  void DropPages() const;

  // Requires offset <= size().
  SharedBytes Slice(size_t offset, size_t length) const {
    return {view_.substr(offset, length), owner_};
  }

 private:
  std::string_view view_;
  std::shared_ptr<const void> owner_;
};

}  // namespace quantd

#endif  // QUANTD_COMMON_SHARED_BYTES_H_
