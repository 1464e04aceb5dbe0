#ifndef QUANTD_ENGINE_REFINE_RESCALE_H_
#define QUANTD_ENGINE_REFINE_RESCALE_H_

#include <map>
#include <string>

#include "absl/status/status.h"
#include "engine/graph/model.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

using Rescalings = google::protobuf::RepeatedPtrField<v1::Rescaling>;
using RescalingsByNode = std::map<std::string, v1::Rescaling>;

// Writes the factors into a prepared model. They may come from a user's plan:
// the error is for the first that does not fit, and the others are still
// applied.
absl::Status Rescale(const Rescalings& rescalings, Model& model);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_RESCALE_H_
