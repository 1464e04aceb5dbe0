#ifndef QUANTD_CLIENT_CPP_DATA_NPZ_H_
#define QUANTD_CLIENT_CPP_DATA_NPZ_H_

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/data/array.h"

namespace quantd {

// The arrays of an .npz file, compressed or not.
absl::StatusOr<std::vector<StoredArray>> ListNpz(
    const std::filesystem::path& path);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_NPZ_H_
