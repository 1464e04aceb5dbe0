// Reads and makes the declarations of inputs and outputs.
#ifndef QUANTD_ENGINE_ONNX_PORTS_H_
#define QUANTD_ENGINE_ONNX_PORTS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/graph/model.h"

namespace quantd {

// Such as "float32" or "sequence".
std::string TypeNameOf(const Port& port);

// For each axis its size, its name, or "?". Nothing if the rank is unknown.
std::optional<std::vector<std::string>> AxesOf(const Port& port);

// Gives every axis of a tensor's port its size.
void FixShape(const Shape& shape, Port& port);

// A declaration of each value, in any graph, whose type can be inferred. Axes
// that follow a named axis of an input have its name.
absl::StatusOr<absl::flat_hash_map<std::string, Port>> InferPorts(
    const Model& model);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_PORTS_H_
