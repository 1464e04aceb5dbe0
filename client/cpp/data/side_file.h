// A model from elsewhere must not make the client upload a file that is not
// its own.
#ifndef QUANTD_CLIENT_CPP_DATA_SIDE_FILE_H_
#define QUANTD_CLIENT_CPP_DATA_SIDE_FILE_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace quantd {

// The real path of the external data that `model` names as `location`.
absl::StatusOr<std::filesystem::path> FindSideFile(
    const std::filesystem::path& model, const std::string& location);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_SIDE_FILE_H_
