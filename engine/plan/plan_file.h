// Plans as users store them. docs/plans.md gives the format.
#ifndef QUANTD_ENGINE_PLAN_PLAN_FILE_H_
#define QUANTD_ENGINE_PLAN_PLAN_FILE_H_

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/shared_bytes.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

inline constexpr uint32_t kPlanFormatVersion = 1;

// The bytes of a v1::SavedPlan.
struct PlanFiles {
  SharedBytes json;
  SharedBytes weights;  // Empty if there are none.
};

// Gives the side file, which is empty without layers, and ties the plan to it.
SharedBytes SaveRefinedWeights(const v1::RefinedWeights& weights,
                               v1::Plan& plan);

// Indented, with each list of numbers on one line.
absl::StatusOr<SharedBytes> PlanToJson(const v1::Plan& plan);

// Refuses unknown fields, which are typing mistakes, and newer versions.
absl::StatusOr<v1::Plan> PlanFromJson(std::string_view text);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_PLAN_FILE_H_
