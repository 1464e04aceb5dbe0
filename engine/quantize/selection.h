// Applies the options that pick out layers: exclusions, skips and overrides.
#ifndef QUANTD_ENGINE_QUANTIZE_SELECTION_H_
#define QUANTD_ENGINE_QUANTIZE_SELECTION_H_

#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "engine/quantize/layers.h"
#include "engine/quantize/partition.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

class Selection {
 public:
  // Matches the names in resolved options against the model as it was imported,
  // before any node is folded away. Refuses one that matches nothing.
  static absl::StatusOr<Selection> Match(const v1::Options& options,
                                         const Model& imported);

  // Gives each layer its scheme, and vetoes those that are not to be integer.
  absl::StatusOr<Vetoes> Apply(const GraphIndex& index,
                               std::span<Layer> layers) const;

 private:
  using Names = absl::flat_hash_set<std::string>;

  Selection() = default;

  // Returns whether an override names the layer's precision.
  absl::StatusOr<bool> SetScheme(Layer& layer) const;

  v1::Options options_;  // Without the lists of nodes.
  Scheme scheme_;
  Names excluded_;
  std::vector<std::pair<v1::Options, Names>> overrides_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_QUANTIZE_SELECTION_H_
