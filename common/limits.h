// Limits on input, shared by the engine and the client.
// docs/reference/quantization.md and docs/reference/data.md list them for
// users.
#ifndef QUANTD_COMMON_LIMITS_H_
#define QUANTD_COMMON_LIMITS_H_

#include <cstdint>

namespace quantd {

inline constexpr uint64_t kGiB = uint64_t{1} << 30;

// Protobuf cannot hold a message of 2 GiB.
inline constexpr uint64_t kMaxOnnxFileBytes = (2 * kGiB) - 1;
// The ONNX file and its external data together.
inline constexpr uint64_t kMaxModelBytes = 64 * kGiB;
// Nodes in all graphs, after local functions are inlined.
inline constexpr uint64_t kMaxNodes = 1'000'000;
// Graphs within graphs, and functions calling functions.
inline constexpr int kMaxNestingDepth = 24;
// Graphs within graphs alone: each level doubles ONNX Runtime's time to load.
inline constexpr int kMaxSubgraphDepth = 12;
// One weight, or one input of one batch.
inline constexpr uint64_t kMaxTensorBytes = 16 * kGiB;
inline constexpr int kMaxTensorRank = 32;

// All the members of one .npz file, unpacked.
inline constexpr uint64_t kMaxArchiveBytes = 64 * kGiB;
// One image, as stored and as resized.
inline constexpr int64_t kMaxImagePixels = 250'000'000;
// The header of a .npy or .safetensors file.
inline constexpr uint64_t kMaxArrayHeaderBytes = 16 << 20;
// A labels file, of any format.
inline constexpr uint64_t kMaxLabelFileBytes = 64 << 20;
// The files in a folder of models.
inline constexpr int kMaxFolderFiles = 10'000;
// The batches that the client cuts from one data set.
inline constexpr int64_t kMaxBatches = 1'000'000;
// Those drawn at random, unless the option random_batches is set.
inline constexpr int kRandomBatches = 5;

}  // namespace quantd

#endif  // QUANTD_COMMON_LIMITS_H_
