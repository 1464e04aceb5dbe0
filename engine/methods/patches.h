#ifndef QUANTD_ENGINE_METHODS_PATCHES_H_
#define QUANTD_ENGINE_METHODS_PATCHES_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/graph/linear.h"
#include "engine/runtime/sgemm.h"
#include "engine/runtime/value.h"

namespace quantd {

// The input elements that go into one output position of a product are a patch.
// Patches are rows, with a column for each channel and tap.

// How many output positions a Conv, Gemm or MatMul has for this input.
absl::StatusOr<int64_t> CountPatches(const Node& node, const Linear& linear,
                                     const Value& input);

// Fills the rows with patches from all over the input. Which they are depends
// on the seed and the shapes alone.
absl::Status CopyPatches(const Node& node, const Linear& linear,
                         const Value& input, uint64_t seed, const Matrix& rows);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METHODS_PATCHES_H_
