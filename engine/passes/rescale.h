#ifndef QUANTD_ENGINE_PASSES_RESCALE_H_
#define QUANTD_ENGINE_PASSES_RESCALE_H_

#include <cstdint>
#include <string>
#include <string_view>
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
  std::vector<uint32_t> float_outputs;
};
using Rescalings = std::vector<Rescaling>;

// The note of the products that compute `float_outputs`.
inline constexpr std::string_view kOutliersNote =
    "It computes a matrix's outlier channels in float.";

// Writes the factors into a prepared model. They may come from a user's plan:
// the error is for the first that does not fit, and the others are still
// applied.
absl::Status Rescale(const Rescalings& rescalings, Model& model);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PASSES_RESCALE_H_
