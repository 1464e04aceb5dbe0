#ifndef QUANTD_ENGINE_QUANTIZE_NETWORK_H_
#define QUANTD_ENGINE_QUANTIZE_NETWORK_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/graph_index.h"
#include "engine/quantize/layers.h"
#include "engine/quantize/partition.h"
#include "engine/quantize/selection.h"
#include "engine/quantize/ties.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// A prepared float model as layers, each with the scheme that the options give
// it. In every plan for it, plan.layers(i) is layers[i].
struct Network {
  // The model must outlive the result, unchanged.
  static absl::StatusOr<Network> Of(const Model& prepared,
                                    const Selection& selection,
                                    const v1::Options& options);

  const Model& model() const { return index.model(); }

  // Partitions and annotates: a plan that lacks only its scales.
  v1::Plan Outline(const Vetoes& vetoes) const;

  GraphIndex index;
  v1::Options options;  // Those that a plan keeps.
  Rules rules;
  std::vector<Layer> layers;
  std::vector<Tie> ties;
  Vetoes requested;  // The vetoes that the options ask for.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_QUANTIZE_NETWORK_H_
