// The float rewrites. Each keeps what the model computes, and is described at
// the top of its own file.
#ifndef QUANTD_ENGINE_PASSES_PASSES_H_
#define QUANTD_ENGINE_PASSES_PASSES_H_

#include "engine/graph/editor.h"
#include "engine/graph/model.h"

namespace quantd {

// Runs all but the last two, in an order in which each finds what it needs.
void Prepare(Model& model);

void WidenHalfPrecision(Model& model);
void RemoveDeadCode(Model& model);
// Returns whether it found one.
bool InlineConstantIfs(Model& model);

void RemoveNoOps(Editor& editor);
void FoldConstants(Editor& editor);
void RecognizeHardSigmoid(Editor& editor);
void RecognizeHardSwish(Editor& editor);
void RecognizeGelu(Editor& editor);
void RecognizeLayerNorm(Editor& editor);
void RecognizeSoftmax(Editor& editor);
void SumToAdd(Editor& editor);
void ExpandResizeAxes(Editor& editor);
void NormalizeGemm(Editor& editor);
void FoldPadIntoConv(Editor& editor);
void FoldAffineBackward(Editor& editor);
void FoldBatchNormForward(Editor& editor);

// Undoes RecognizeGelu where the model's opset has no Gelu. Run before export.
void ExpandGelu(Editor& editor);
// Needs kWideIntegerOpset. Run before export, too.
void PackFourBits(Editor& editor);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PASSES_PASSES_H_
