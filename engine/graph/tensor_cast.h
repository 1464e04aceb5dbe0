#ifndef QUANTD_ENGINE_GRAPH_TENSOR_CAST_H_
#define QUANTD_ENGINE_GRAPH_TENSOR_CAST_H_

#include <optional>

#include "engine/graph/tensor.h"

namespace quantd {

// Converts between the float types, the integer types and bool. Floats round
// to nearest. Gives nothing for other types, from a float to an integer, or if
// an integer does not fit.
std::optional<Tensor> Cast(const Tensor& tensor, DType type);

// Whether a float32 tensor holds neither NaN nor an infinity.
bool AllFinite(const Tensor& tensor);

// The low 4 bits of each value, two to a byte.
Tensor PackNibbles(DType type, Shape shape, std::span<const int8_t> values);

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_TENSOR_CAST_H_
