#include "engine/passes/passes.h"

namespace quantd {

void Prepare(Model& model) {
  RemoveDeadCode(model);
  WidenHalfPrecision(model);
  do {
    Editor editor(model);
    FoldConstants(editor);
  } while (InlineConstantIfs(model));
  {
    Editor editor(model);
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
}

}  // namespace quantd
