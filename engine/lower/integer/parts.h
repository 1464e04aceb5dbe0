#ifndef QUANTD_ENGINE_LOWER_INTEGER_PARTS_H_
#define QUANTD_ENGINE_LOWER_INTEGER_PARTS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/model_files.h"
#include "engine/data/sample_set.h"
#include "engine/graph/model.h"
#include "engine/plan/plan.h"

namespace quantd {

// The three models of `partition_conversions`, or none if the plan does not ask
// for them. Run in turn in ONNX Runtime on the first sample, they have given
// just what `whole` gives, which is `realized` as exported.
absl::StatusOr<std::vector<NamedModel>> ExportParts(const Model& realized,
                                                    const ModelFiles& whole,
                                                    const Plan& plan,
                                                    const SampleSet& samples);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_INTEGER_PARTS_H_
