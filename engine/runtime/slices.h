// Cutting and joining tensors for loops. A negative axis counts from the end.
#ifndef QUANTD_ENGINE_RUNTIME_SLICES_H_
#define QUANTD_ENGINE_RUNTIME_SLICES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/tensor.h"

namespace quantd {

// One tensor for each index along `axis`, without that axis.
absl::StatusOr<std::vector<Tensor>> Unstack(const Tensor& tensor, int64_t axis);

// The inverse, for one or more tensors of one shape.
absl::StatusOr<Tensor> Stack(std::span<const Tensor> slices, int64_t axis);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_SLICES_H_
