// Sum(a, b)  ->  Add(a, b)
//
// Caffe2 exports residual connections as Sum, which has no integer kernel.
#include "engine/passes/passes.h"

namespace quantd {

void SumToAdd(Editor& editor) {
  editor.ForEach([&](const Node& node) {
    if (node.Is("Sum") && node.inputs.size() == 2) {
      editor.Fuse({}, node, {"Add", node.inputs});
    }
  });
}

}  // namespace quantd
