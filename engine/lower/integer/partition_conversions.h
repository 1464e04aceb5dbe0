#ifndef QUANTD_ENGINE_LOWER_INTEGER_PARTITION_CONVERSIONS_H_
#define QUANTD_ENGINE_LOWER_INTEGER_PARTITION_CONVERSIONS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/model.h"
#include "engine/plan/plan.h"

namespace quantd {

// Cuts an integer model without dead code in three: the conversion of its
// inputs, its core, and the conversion of its outputs. Each takes just what the
// one before it gives. If the plan asks for a fully integral core, a float in
// it is an error that names the node.
absl::StatusOr<std::vector<Model>> PartitionConversions(const Model& realized,
                                                        const Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_INTEGER_PARTITION_CONVERSIONS_H_
