#ifndef QUANTD_SERVER_STORE_DATA_FOLDER_H_
#define QUANTD_SERVER_STORE_DATA_FOLDER_H_

#include <filesystem>

#include "absl/status/status.h"

namespace quantd {

// Creates the folder, for its owner only, and marks it with the version of its
// layout. Refuses a folder that a newer release has marked.
absl::Status PrepareDataFolder(const std::filesystem::path& folder);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_DATA_FOLDER_H_
