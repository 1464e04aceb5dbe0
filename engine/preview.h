#ifndef QUANTD_ENGINE_PREVIEW_H_
#define QUANTD_ENGINE_PREVIEW_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/model.h"
#include "quantd/v1/options.pb.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// The precision that each layer would get, unless calibration speaks against
// it. Resolves the options, and prepares the model in place.
absl::StatusOr<std::vector<v1::LayerReport>> PreviewLayers(
    Model& imported, const v1::Options& options);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PREVIEW_H_
