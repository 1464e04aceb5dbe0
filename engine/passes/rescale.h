#ifndef QUANTD_ENGINE_PASSES_RESCALE_H_
#define QUANTD_ENGINE_PASSES_RESCALE_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "engine/graph/model.h"

namespace quantd {

// As v1::Rescaling.
struct Rescaling {
  std::string node;
  std::vector<float> inputs;
  bool multiplies_input = false;
  std::vector<float> outputs;
};
using Rescalings = std::vector<Rescaling>;

// Writes the factors into a prepared model. They may come from a user's plan:
// the error is for the first that does not fit, and the others are still
// applied.
absl::Status Rescale(const Rescalings& rescalings, Model& model);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PASSES_RESCALE_H_
