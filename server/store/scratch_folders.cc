#include "server/store/scratch_folders.h"

#include <filesystem>
#include <string_view>
#include <system_error>
#include <vector>

#include "server/store/files.h"
#include "server/store/names.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

constexpr char kFolderName[] = "scratch";

}  // namespace

fs::path ScratchFolder(const fs::path& data_folder, std::string_view id) {
  return IsId(id) ? data_folder / kFolderName / id : fs::path();
}

void RemoveScratchFolder(const fs::path& folder) {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
}

absl::StatusOr<std::vector<fs::path>> ListScratchFolders(
    const fs::path& data_folder) {
  return ListNamed(data_folder / kFolderName, {IsId});
}

}  // namespace quantd
