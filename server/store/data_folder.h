#ifndef QUANTD_SERVER_STORE_DATA_FOLDER_H_
#define QUANTD_SERVER_STORE_DATA_FOLDER_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "server/unique_fd.h"

namespace quantd {

// Where each kind of queue keeps its jobs, within the data folder.
inline constexpr char kJobDatabaseName[] = "jobs.sqlite";
inline constexpr char kJobFolderName[] = "jobs";

enum class FolderUse {
  kOneServer,
  kCluster,
  kCache,   // Of a bucket. Its blobs are copies, and go when room is needed.
  kSource,  // Of a copy into a bucket. It must exist, and nobody may use it.
};

// Creates the folder, for its owner only, and marks it with the version of its
// layout. Refuses a folder that has contents but no mark, that a newer release
// has marked, that has the other use, or that a single server has open. The
// result holds the lock.
absl::StatusOr<UniqueFd> OpenDataFolder(const std::filesystem::path& folder,
                                        FolderUse use);

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_DATA_FOLDER_H_
