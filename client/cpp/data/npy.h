#ifndef QUANTD_CLIENT_CPP_DATA_NPY_H_
#define QUANTD_CLIENT_CPP_DATA_NPY_H_

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/data/array.h"

namespace quantd {

// Returns exactly the next so many bytes of a stream.
using ReadNext = absl::FunctionRef<absl::StatusOr<std::string>(uint64_t)>;

// Copies the array of a NumPy stream that has `stream_bytes` in all.
absl::StatusOr<SpooledArray> CopyNpy(ReadNext read, uint64_t stream_bytes,
                                     File& spool);

// The one, nameless array of a .npy file.
StoredArray NpyArray(const std::filesystem::path& path);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_NPY_H_
