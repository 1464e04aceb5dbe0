// What refinement made of weights and biases: the plan's side file.
#ifndef QUANTD_ENGINE_REFINE_REFINED_WEIGHTS_H_
#define QUANTD_ENGINE_REFINE_REFINED_WEIGHTS_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/graph/editor.h"
#include "engine/quantize/network.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

inline constexpr uint32_t kRefinedWeightsFormatVersion = 1;

// For RefinedLayer.source_sha256. The plan must be signed.
std::string RefinementSource(const GraphIndex& index, const Layer& layer,
                             const v1::LayerPlan& plan);

// Gives the layer new float constants, which round to the refined integers.
void Install(const v1::RefinedLayer& refined, const Layer& layer,
             const v1::LayerPlan& plan, Editor& editor);

// The network's model with all of them installed.
Model WithRefinedWeights(const Network& network, const v1::Plan& plan,
                         const v1::RefinedWeights& refined);

// Reads the side file of a plan that has been adopted. Leaves out the layers
// whose grids or constants are no longer those that were refined.
absl::StatusOr<v1::RefinedWeights> AdoptRefinedWeights(const Network& network,
                                                       const v1::Plan& plan,
                                                       std::string_view file);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_REFINED_WEIGHTS_H_
