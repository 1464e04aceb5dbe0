#ifndef QUANTD_ENGINE_QUANTIZE_ANNOTATE_H_
#define QUANTD_ENGINE_QUANTIZE_ANNOTATE_H_

#include <span>

#include "engine/quantize/layers.h"
#include "quantd/v1/options.pb.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// Adds to a partitioned plan the tensors that need a grid, each with the type
// and the integer range that the target demands. Scales come later.
void Annotate(const GraphIndex& index, std::span<const Layer> layers,
              v1::Target target, v1::Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_QUANTIZE_ANNOTATE_H_
