// Pooling on integers. Each takes the float node and its input on a grid.
#ifndef QUANTD_ENGINE_INTEGER_POOLS_H_
#define QUANTD_ENGINE_INTEGER_POOLS_H_

#include <optional>

#include "absl/status/statusor.h"
#include "engine/integer/emitter.h"

namespace quantd {

Integers MaxPool(Emitter& emitter, const Node& node, Integers x);

// At the input's scale, rounded toward zero.
absl::StatusOr<Integers> AveragePool(Emitter& emitter, const Node& node,
                                     Integers x);

// The sum, with the division in its scale. `shape` is the input's.
Integers GlobalAveragePool(Emitter& emitter, const std::optional<Shape>& shape,
                           Integers x);

}  // namespace quantd

#endif  // QUANTD_ENGINE_INTEGER_POOLS_H_
