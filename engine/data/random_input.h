#ifndef QUANTD_ENGINE_DATA_RANDOM_INPUT_H_
#define QUANTD_ENGINE_DATA_RANDOM_INPUT_H_

#include <cstdint>

#include "engine/graph/match.h"
#include "engine/graph/model.h"

namespace quantd {

// Floats are uniform over `range`; integers are zeros, as they may be indices.
// Dynamic axes of an image or a signal have `open_size`, and others 1. The same
// seed gives the same tensor.
absl::StatusOr<Tensor> RandomInput(const Port& input, int64_t open_size,
                                   Bounds range, uint64_t seed);

}  // namespace quantd

#endif  // QUANTD_ENGINE_DATA_RANDOM_INPUT_H_
