#include "client/cpp/data/folder.h"

#include <algorithm>
#include <set>
#include <string>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "client/cpp/data/errors.h"
#include "re2/re2.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

constexpr LazyRE2 kDigits = {R"(\d+)"};

bool IsLitter(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "Thumbs.db" ||
         name == "desktop.ini";
}

// Sorts as the numbers in the name do: each is preceded by its length.
std::string NumericKey(std::string_view name) {
  static constexpr LazyRE2 kNumber = {R"(0*(\d+))"};
  std::string key;
  std::string_view digits;
  while (RE2::FindAndConsume(&name, *kNumber, &digits)) {
    key.push_back(static_cast<char>(digits.size()));
    key.append(digits);
  }
  return key;
}

// Numeric order for all names would shuffle those that are hashes, and so part
// them from labels that were listed in plain order.
void SortNames(std::vector<std::string>& names, bool are_files) {
  std::ranges::sort(names);
  std::set<std::string> patterns;
  for (const fs::path name : names) {
    // A stray file, or a labels.npy among the samples, has no say.
    if (are_files && KindOfFile(name) == FileKind::kOther) continue;
    std::string pattern = are_files ? name.stem() : name;
    if (RE2::GlobalReplace(&pattern, *kDigits, "/") > 0) {
      patterns.insert(std::move(pattern));
    }
  }
  if (patterns.size() == 1) std::ranges::stable_sort(names, {}, NumericKey);
}

// Returns the direct subfolders. `visited` stops links that go in a circle.
absl::StatusOr<std::vector<fs::path>> AddFiles(const fs::path& folder,
                                               std::set<fs::path>& visited,
                                               std::vector<fs::path>& files) {
  std::vector<std::string> file_names;
  std::vector<std::string> folder_names;
  std::vector<fs::path> subfolders;
  try {
    if (!visited.insert(fs::canonical(folder)).second) return subfolders;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      std::string name = entry.path().filename();
      if (IsLitter(name)) continue;
      std::error_code broken_link;  // Reported when the file is opened.
      (entry.is_directory(broken_link) ? folder_names : file_names)
          .push_back(std::move(name));
    }
  } catch (const fs::filesystem_error& error) {
    return BadInput(folder.string(), ": ", error.code().message());
  }
  SortNames(file_names, /*are_files=*/true);
  SortNames(folder_names, /*are_files=*/false);
  for (const std::string& name : file_names) files.push_back(folder / name);
  for (const std::string& name : folder_names) {
    subfolders.push_back(folder / name);
    RETURN_IF_ERROR(AddFiles(subfolders.back(), visited, files).status());
  }
  return subfolders;
}

}  // namespace

FileKind KindOfFile(const fs::path& path) {
  const std::string extension =
      absl::AsciiStrToLower(path.extension().string());
  if (extension == ".npy") return FileKind::kNpy;
  if (extension == ".npz") return FileKind::kNpz;
  if (extension == ".safetensors") return FileKind::kSafetensors;
  if (extension == ".pb") return FileKind::kTensorProto;
  if (extension == ".jpg" || extension == ".jpeg" || extension == ".jfif" ||
      extension == ".png") {
    return FileKind::kImage;
  }
  return FileKind::kOther;
}

absl::StatusOr<FolderListing> ListFolder(const fs::path& folder) {
  FolderListing listing;
  std::set<fs::path> visited;
  ASSIGN_OR_RETURN(listing.subfolders,
                   AddFiles(folder, visited, listing.files));
  return listing;
}

}  // namespace quantd
