#ifndef QUANTD_SERVER_STORE_SCRATCH_FOLDERS_H_
#define QUANTD_SERVER_STORE_SCRATCH_FOLDERS_H_

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace quantd {

// Where a running job keeps what a later attempt can go on from.
std::filesystem::path ScratchFolder(const std::filesystem::path& data_folder,
                                    std::string_view id);

// What is left is collected later.
void RemoveScratchFolder(const std::filesystem::path& folder);

// In a data folder each is named by its job's incarnation, and in a cache at
// random.
absl::StatusOr<std::vector<std::filesystem::path>> ListScratchFolders(
    const std::filesystem::path& data_folder);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_SCRATCH_FOLDERS_H_
