// The float rewrites. Each keeps what the model computes, and is described at
// the top of its own file.
#ifndef QUANTD_ENGINE_PASSES_PASSES_H_
#define QUANTD_ENGINE_PASSES_PASSES_H_

#include <vector>

#include "absl/status/status.h"
#include "engine/graph/editor.h"
#include "engine/graph/model.h"
#include "engine/runtime/value.h"

namespace quantd {

// A plan names the layers of the rewritten model. So a rewrite that changes
// layers comes with a version of the plan's format, and older plans go without
// it.
inline constexpr uint32_t kLatestRewrites = 2;

// Runs the rewrites of a version, in an order in which each finds what it
// needs. Returns the lowest version that gives the same model.
uint32_t Prepare(Model& model, uint32_t version = kLatestRewrites);

// Constants of over `most_elements` stay as they are, behind a Cast for each
// reader.
void WidenHalfPrecision(Model& model, DType half = DType::kFloat16,
                        int64_t most_elements = INT64_MAX);
void RemoveDeadCode(Model& model);
// Each returns whether it found one.
bool InlineConstantIfs(Model& model);
bool UnfuseRuntimeOperators(Editor& editor);
bool EinsumToMatMul(Editor& editor);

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

// These run after Prepare, for a target that needs them.

// Gives the inputs the sample's shapes, and folds all that follows from them.
absl::Status FixShapes(const std::vector<Value>& sample, Model& model);
void LimitMasks(Editor& editor);
void SpellOutForNpu(Editor& editor);

// These run before export, and not in Prepare.

// Undoes RecognizeGelu where the model's opset has no Gelu.
void ExpandGelu(Editor& editor);
void ExpandChannelSoftmax(Editor& editor);
void ShareEqualConstants(Editor& editor, bool by_transposes);
// Needs fixed shapes.
void RoundedMatMulToGemm(Editor& editor);
// Needs kWideIntegerOpset.
void PackFourBits(Editor& editor);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PASSES_PASSES_H_
