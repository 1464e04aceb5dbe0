#ifndef QUANTD_CLIENT_CPP_DATA_SAFETENSORS_H_
#define QUANTD_CLIENT_CPP_DATA_SAFETENSORS_H_

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/data/array.h"

namespace quantd {

// The arrays of a .safetensors file.
absl::StatusOr<std::vector<StoredArray>> ListSafetensors(
    const std::filesystem::path& path);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_SAFETENSORS_H_
