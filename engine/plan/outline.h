// The stages partition and annotate.
#ifndef QUANTD_ENGINE_PLAN_OUTLINE_H_
#define QUANTD_ENGINE_PLAN_OUTLINE_H_

#include <span>
#include <string>

#include "engine/network/network.h"
#include "engine/plan/plan.h"

namespace quantd {

// Starts a plan by giving each layer a precision.
//
// Every product that can be integer is. Any other layer is integer only where
// its inputs are integers anyway and its output leads to a product: elsewhere
// it would add error and gain nothing. That rule alone keeps masks, box
// decoding and outputs of mixed range in float. The integer format instead
// stays in integers for as long as it can, and an NPU rounds everything. More
// vetoes never make another layer integer, so statistics gathered for one plan
// serve every stricter one.
Plan Partition(const Network& network, const Vetoes& vetoes);

// Partitions, and annotates: adds the tensors that need a grid, each with the
// type and the integers that its scheme and the target demand. The result lacks
// only its scales.
Plan Outline(const Network& network, const Vetoes& vetoes);

// For each activation of an integer layer, the scheme that its grid follows:
// that of a reader, seen through layers that keep a grid, or else its maker's.
absl::flat_hash_map<std::string, const Scheme*> ActivationSchemes(
    std::span<const Layer> layers, const Plan& plan);

// For a target with the rung kWideActivations: gives 16 bits to each activation
// whose maker and readers all stand on that.
void ChooseWidths(const Network& network, const Vetoes& vetoes, Plan& plan);

// Whether a CPU without VNNI could saturate on the plan's weights.
bool CanSaturate(const Network& network, const Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_OUTLINE_H_
