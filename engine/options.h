#ifndef QUANTD_ENGINE_OPTIONS_H_
#define QUANTD_ENGINE_OPTIONS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/model.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

// Checks the options and fills in the defaults.
absl::StatusOr<v1::Options> ResolveOptions(v1::Options options);

// The excluded nodes, and those inside them. Refuses a name that the imported
// model does not have.
absl::StatusOr<std::vector<std::string>> ExcludedNodes(
    const v1::Options& options, const Model& model);

}  // namespace quantd

#endif  // QUANTD_ENGINE_OPTIONS_H_
