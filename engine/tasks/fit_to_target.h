#ifndef QUANTD_ENGINE_TASKS_FIT_TO_TARGET_H_
#define QUANTD_ENGINE_TASKS_FIT_TO_TARGET_H_

#include "absl/status/statusor.h"
#include "engine/data/datasets.h"
#include "engine/graph/model.h"
#include "engine/targets/target.h"
#include "quantd/v1/plan.pb.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

using InputShapes = google::protobuf::RepeatedPtrField<v1::InputShape>;

// Gives a plan's sizes to the dynamic inputs, so that random samples have them.
absl::Status AssumeShapes(const InputShapes& shapes, Model& prepared);

// The rewrites that only some targets need. Gives the sizes that dynamic inputs
// were fixed at, which are those of the samples.
absl::StatusOr<InputShapes> FitToTarget(const Target& target,
                                        const Datasets& data, Model& prepared,
                                        v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_ENGINE_TASKS_FIT_TO_TARGET_H_
