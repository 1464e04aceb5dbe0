#ifndef QUANTD_ENGINE_QUANTIZE_FLOAT_GUARD_H_
#define QUANTD_ENGINE_QUANTIZE_FLOAT_GUARD_H_

#include "engine/graph/editor.h"

namespace quantd {

// Keeps a node float in ONNX Runtime too. The runtime takes any node between a
// DQ and a Q for a quantized one: it rounds float weights itself, per tensor
// and saturating, or picks a kernel that the plan ruled out. A Sum of one
// input, which changes nothing, breaks that pattern.
void GuardFloatNode(Editor& editor, const Node& node);

}  // namespace quantd

#endif  // QUANTD_ENGINE_QUANTIZE_FLOAT_GUARD_H_
