#ifndef QUANTD_ENGINE_NETWORK_NETWORK_H_
#define QUANTD_ENGINE_NETWORK_NETWORK_H_

#include <map>
#include <string>
#include <vector>

#include "engine/config/selection.h"
#include "engine/network/layers.h"

namespace quantd {

// The bits of a layer's weights.
enum class Width {
  kAsAsked,
  kFourBits,  // With a multiplier for each block: see Encoding.
  kEightBits,
};

// A reason to give one layer something else than integers of the width that its
// options ask for.
struct Veto {
  bool operator==(const Veto&) const = default;

  std::string reason;
  Rung rung = Rung::kWeightsOnly;
  Width width = Width::kAsAsked;
  bool spares_input = false;  // As LayerChoice::float_input.
};
using Vetoes = std::map<std::string, Veto>;  // By the layer's id.

// The places of layers that have the same weights, such as an embedding and the
// output layer tied to it, or one layer in both branches of an If.
using Tie = std::vector<size_t>;

// A prepared float model as layers, each with the scheme that the options give
// it.
struct Network {
  // The model must outlive the result, unchanged.
  static absl::StatusOr<Network> Of(const Model& prepared,
                                    const Selection& selection,
                                    const v1::Options& options);

  const Model& model() const { return index.model(); }
  const Target& target() const { return TargetFor(options); }

  GraphIndex index;
  v1::Options options;  // Those that a plan keeps.
  std::vector<Layer> layers;
  std::vector<Tie> ties;
  Vetoes requested;  // The vetoes that the options ask for.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_NETWORK_NETWORK_H_
