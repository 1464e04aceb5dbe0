#ifndef QUANTD_ENGINE_QUANTIZE_TIES_H_
#define QUANTD_ENGINE_QUANTIZE_TIES_H_

#include <span>
#include <vector>

#include "engine/graph/graph_index.h"
#include "engine/quantize/layers.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// The places of layers that have the same weights, such as an embedding and the
// output layer tied to it, or one layer in both branches of an If.
using Tie = std::vector<size_t>;

// Also sets each layer's `shares_weights`.
std::vector<Tie> FindTies(const GraphIndex& index, std::span<Layer> layers);

// Gives tied layers of an annotated plan one grid, so that their integers are
// equal and can be stored once.
void AgreeOnGrids(const Tie& tie, std::span<const Layer> layers,
                  v1::Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_QUANTIZE_TIES_H_
