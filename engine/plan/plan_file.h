// Plans as users store them. docs/reference/plans.md gives the format.
#ifndef QUANTD_ENGINE_PLAN_PLAN_FILE_H_
#define QUANTD_ENGINE_PLAN_PLAN_FILE_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/shared_bytes.h"
#include "engine/plan/scratch.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// The newest. A plan is written in the lowest version that holds it.
inline constexpr uint32_t kPlanFormatVersion = 4;
inline constexpr size_t kMaxPlanBytes = 256 << 20;

// The bytes of a v1::SavedPlan.
struct PlanFiles {
  SharedBytes json;
  SharedBytes weights;  // Empty if there are none.
};

// `rewrites` is what Prepare returned.
void SetFormatVersion(uint32_t rewrites, v1::Plan& plan);

// If the plan might pass `max_bytes`, leaves out the weights' scales, which
// adopting it chooses again. Those that `given` had may be a user's, and stay.
void FitToLimit(const v1::Plan* given, v1::Plan& plan,
                size_t max_bytes = kMaxPlanBytes);

// Indented, with each list of numbers on one line.
absl::StatusOr<SharedBytes> PlanToJson(const v1::Plan& plan);

// Refuses unknown fields, which are typing mistakes, and newer versions.
absl::StatusOr<v1::Plan> PlanFromJson(std::string_view text);

// Gives a folder's plan its version and the digest of its weights.
absl::StatusOr<PlanFiles> SaveFolderPlan(v1::Plan plan,
                                         const TensorFile& weights,
                                         const Scratch& scratch);

// The weights of a folder's plan. Refuses a file that is not the plan's own.
absl::StatusOr<TensorFile> ReadPlanTensors(const v1::Plan& plan,
                                           const SharedBytes& file);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_PLAN_FILE_H_
