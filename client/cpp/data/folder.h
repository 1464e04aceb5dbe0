#ifndef QUANTD_CLIENT_CPP_DATA_FOLDER_H_
#define QUANTD_CLIENT_CPP_DATA_FOLDER_H_

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"

namespace quantd {

enum class FileKind { kOther, kNpy, kNpz, kSafetensors, kTensorProto, kImage };

// By extension, in any case.
FileKind KindOfFile(const std::filesystem::path& path);

struct FolderListing {
  std::vector<std::filesystem::path> files;  // At any depth, in sample order.
  std::vector<std::filesystem::path> subfolders;  // Only the direct ones.
};

// Leaves out hidden files and the litter of operating systems. Each folder's
// files come before its subfolders. Both are in byte order, as from Python's
// sorted(), unless their names differ only in numbers: then 2 comes before 10.
absl::StatusOr<FolderListing> ListFolder(const std::filesystem::path& folder);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_FOLDER_H_
