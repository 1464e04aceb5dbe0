// What ties a stored plan to its model.
#ifndef QUANTD_ENGINE_PLAN_IDENTITY_H_
#define QUANTD_ENGINE_PLAN_IDENTITY_H_

#include <optional>
#include <string>

#include "common/sha256.h"
#include "engine/base/model_files.h"
#include "engine/plan/plan.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// Such as "Conv(x, [8, 3, 3, 3], [8]; strides=[2, 2]) Relu(a) -> b". It has no
// name or value of a constant, so training does not change it.
std::string SignatureOf(const GraphIndex& index, const Layer& layer);

// The digest of the float weights that a grid is for.
std::string WeightsSha256(const GraphIndex& index, const Grid& grid);

// How the model which the plan gave did on real samples, if it has these same
// bytes.
std::optional<v1::CheckedModel> RecallCheck(const ModelFiles& delivered,
                                            const v1::Plan& plan);

// Notes in the plan how its model did.
void NoteCheck(const ModelFiles& delivered, v1::CheckedModel check,
               v1::Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_IDENTITY_H_
