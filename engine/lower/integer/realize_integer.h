// The integer format. docs/integer.md gives its rules.
#ifndef QUANTD_ENGINE_LOWER_INTEGER_REALIZE_INTEGER_H_
#define QUANTD_ENGINE_LOWER_INTEGER_REALIZE_INTEGER_H_

#include "absl/status/statusor.h"
#include "engine/graph/model.h"
#include "engine/plan/plan.h"

namespace quantd {

// Writes a plan into the prepared float model that it was made for, in integer
// operators. Every layer's output is also there as a float under its own name,
// though often nothing reads it: remove dead code before export.
absl::StatusOr<Model> RealizeInteger(const Model& model, const Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_INTEGER_REALIZE_INTEGER_H_
