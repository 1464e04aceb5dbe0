// The plan of a layout, in format 3. Its layers are the matrices.
#ifndef QUANTD_ENGINE_LANGUAGE_BLOCK_PLAN_H_
#define QUANTD_ENGINE_LANGUAGE_BLOCK_PLAN_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/language/rungs.h"
#include "engine/plan/plan_file.h"

namespace quantd {

// Of each matrix's float weights.
absl::StatusOr<std::vector<std::string>> DigestsOf(
    std::span<const WeightMatrix> matrices, const SampleRunner& runner);

absl::StatusOr<PlanFiles> SaveBlockPlan(
    const Layout& layout, std::span<const WeightMatrix> matrices,
    std::span<const std::string> digests, std::span<const Rungs> rungs,
    const Fitted& fitted, const v1::Options& options, const Scratch& scratch);

// Leaves each matrix the one format that the plan gives it. Refuses the plan of
// another model.
absl::StatusOr<std::vector<Rungs>> RungsInPlan(
    const v1::Plan& plan, std::span<const WeightMatrix> matrices);

// Nothing if the float weights or the formats are no longer those that the
// plan's weights were fitted for. Refuses a file that is not the plan's.
absl::StatusOr<std::optional<Fitted>> WeightsInPlan(
    const v1::Plan& plan, const SharedBytes& file,
    std::span<const WeightMatrix> matrices,
    std::span<const std::string> digests, const Formats& formats);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_BLOCK_PLAN_H_
