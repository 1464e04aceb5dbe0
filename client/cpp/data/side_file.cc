#include "client/cpp/data/side_file.h"

#include <algorithm>
#include <system_error>

#include "client/cpp/data/errors.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

// In the Hugging Face cache, each file of a snapshot is a link to
// CACHE/REPOSITORY/blobs/NAME. That may be a link to CACHE/blobs/XX/NAME, which
// the repositories share. `real` is canonical.
bool IsBlobOfSameCache(const fs::path& model, const fs::path& real) {
  std::error_code error;
  const fs::path target = fs::read_symlink(model, error);
  if (error) return false;
  const fs::path blobs =
      fs::canonical((model.parent_path() / target).parent_path() / ".", error);
  if (blobs.filename() != "blobs") return false;
  const fs::path shared = blobs.parent_path().parent_path() / "blobs";
  return real.parent_path() == blobs ||
         (real.parent_path().parent_path() == shared &&
          fs::exists(shared / ".huggingface-shared-blobs", error));
}

}  // namespace

absl::StatusOr<fs::path> FindSideFile(const fs::path& model,
                                      const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos) {
    return BadInput("not a path within the model's folder");
  }
  // The model may itself be a link. Its folder is the one that holds the link.
  std::error_code error;
  const fs::path folder = fs::canonical(model.parent_path() / ".", error);
  if (error) return BadInput(error.message());
  fs::path real = fs::canonical(folder / relative, error);
  if (error) return BadInput(error.message());
  if (std::ranges::mismatch(folder, real).in1 != folder.end() &&
      !IsBlobOfSameCache(model, real)) {
    return BadInput("a link that leaves the model's folder is not followed; ",
                    "copy the file there");
  }
  return real;
}

}  // namespace quantd
