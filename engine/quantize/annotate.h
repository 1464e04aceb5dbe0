#ifndef QUANTD_ENGINE_QUANTIZE_ANNOTATE_H_
#define QUANTD_ENGINE_QUANTIZE_ANNOTATE_H_

#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "engine/quantize/layers.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// Adds to a partitioned plan the tensors that need a grid, each with the type
// and the integers that its scheme and the rules demand. Scales come later.
void Annotate(const GraphIndex& index, std::span<const Layer> layers,
              const Rules& rules, v1::Plan& plan);

// For each activation of an integer layer, the scheme that its grid follows:
// that of a reader, seen through layers that keep a grid, or else its maker's.
absl::flat_hash_map<std::string, const Scheme*> ActivationSchemes(
    std::span<const Layer> layers, const v1::Plan& plan);

// Whether a CPU without VNNI could saturate on the plan's weights.
bool CanSaturate(const GraphIndex& index, std::span<const Layer> layers,
                 const v1::Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_QUANTIZE_ANNOTATE_H_
