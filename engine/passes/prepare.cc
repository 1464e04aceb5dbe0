#include "engine/passes/passes.h"

namespace quantd {

uint32_t Prepare(Model& model, uint32_t version) {
  uint32_t needed = 1;
  RemoveDeadCode(model);
  WidenHalfPrecision(model);
  do {
    Editor editor(model);
    FoldConstants(editor);
  } while (InlineConstantIfs(model));
  {
    Editor editor(model);
    if (version >= 2) {
      const bool unfused = UnfuseRuntimeOperators(editor);
      if (EinsumToMatMul(editor) || unfused) {
        needed = 2;
        FoldConstants(editor);
      }
    }
    RemoveNoOps(editor);
    SumToAdd(editor);
    // Before any folding, which would take a pattern's first Mul or last Add.
    RecognizeHardSigmoid(editor);
    RecognizeHardSwish(editor);
    RecognizeGelu(editor);
    RecognizeLayerNorm(editor);
    RecognizeSoftmax(editor);
    ExpandResizeAxes(editor);
    NormalizeGemm(editor);
    FoldConstants(editor);  // What those two have added.
    FoldPadIntoConv(editor);
    FoldAffineBackward(editor);
    FoldBatchNormForward(editor);
  }
  RemoveDeadCode(model);
  return needed;
}

}  // namespace quantd
