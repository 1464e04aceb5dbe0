// Pooling on integers. Each takes the float node and its input on a grid.
#ifndef QUANTD_ENGINE_LOWER_INTEGER_POOLS_H_
#define QUANTD_ENGINE_LOWER_INTEGER_POOLS_H_

#include <optional>

#include "absl/status/statusor.h"
#include "engine/lower/integer/emitter.h"

namespace quantd {

Integers MaxPool(Emitter& emitter, const Node& node, Integers x);

// Rounded toward zero, at the input's scale divided by `refinement`.
absl::StatusOr<Integers> AveragePool(Emitter& emitter, const Node& node,
                                     Integers x, int64_t refinement);

// The sum, with the division in its scale. `shape` is the input's.
Integers GlobalAveragePool(Emitter& emitter, const std::optional<Shape>& shape,
                           Integers x);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_INTEGER_POOLS_H_
