#ifndef QUANTD_ENGINE_LOWER_FLOAT_GUARD_H_
#define QUANTD_ENGINE_LOWER_FLOAT_GUARD_H_

#include <string>

#include "engine/graph/editor.h"
#include "engine/network/layers.h"
#include "engine/plan/plan.h"

namespace quantd {

// The DQ that a runtime would move down to `value`, or null. At the end of a
// long search, the node where it stopped.
const Node* DequantizerOf(const GraphIndex& index, const std::string& value);

// Keeps a node float in ONNX Runtime too. The runtime takes any node between a
// DQ and a Q for a quantized one: it rounds float weights itself, per tensor
// and saturating, or picks a kernel that the plan ruled out. A Sum of one
// input, which changes nothing, breaks that pattern.
void GuardFloatNode(Editor& editor, const Node& node);

// Keeps a matrix product integer. The runtime fuses one only if its readers are
// all Q or all float, and counts a clamp as a Q that has yet to come. With the
// same Sum after it, the readers are all float. `grid` is that of the layer's
// output, or null.
void GuardFloatOutput(Editor& editor, const Layer& layer, const Grid* grid);

// For a value that is about to be rounded. Keeps the runtime from merging that
// with the model's own Q of it, which would change both grids.
void GuardOwnQuantizers(Editor& editor, const std::string& value);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_FLOAT_GUARD_H_
