// The integer format. docs/reference/integer-format.md gives its rules.
#ifndef QUANTD_ENGINE_LOWER_INTEGER_INTEGER_FORMAT_H_
#define QUANTD_ENGINE_LOWER_INTEGER_INTEGER_FORMAT_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/model_files.h"
#include "engine/data/sample_set.h"
#include "engine/graph/model.h"
#include "engine/plan/plan.h"

namespace quantd {

// Writes a plan into the prepared float model that it was made for, in integer
// operators. Every layer's output is also there as a float under its own name,
// though often nothing reads it: remove dead code before export.
absl::StatusOr<Model> RealizeInteger(const Model& model, const Plan& plan);

// Cuts an integer model without dead code in three: the conversion of its
// inputs, its core, and the conversion of its outputs. Each takes just what the
// one before it gives. If the plan asks for a fully integral core, a float in
// it is an error that names the node.
absl::StatusOr<std::vector<Model>> PartitionConversions(const Model& realized,
                                                        const Plan& plan);

// The three models of `partition_conversions`, or none if the plan does not ask
// for them. Run in turn in ONNX Runtime on the first sample, they have given
// just what `whole` gives, which is `realized` as exported.
absl::StatusOr<std::vector<NamedModel>> ExportParts(const Model& realized,
                                                    const ModelFiles& whole,
                                                    const Plan& plan,
                                                    const SampleSet& samples);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_INTEGER_INTEGER_FORMAT_H_
