#include "engine/preview.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "engine/evaluate/layer_rows.h"
#include "engine/options.h"
#include "engine/passes/passes.h"
#include "engine/quantize/network.h"

namespace quantd {

absl::StatusOr<std::vector<v1::LayerReport>> PreviewLayers(
    Model& imported, const v1::Options& options) {
  ASSIGN_OR_RETURN(const v1::Options resolved, ResolveOptions(options));
  ASSIGN_OR_RETURN(const Selection selection,
                   Selection::Match(resolved, imported));
  Prepare(imported);
  ASSIGN_OR_RETURN(const Network network,
                   Network::Of(imported, selection, resolved));
  std::vector<v1::LayerReport> layers;
  for (LayerRow& row :
       DescribeLayers(network, network.Outline(network.requested))) {
    layers.push_back(std::move(row.report));
  }
  return layers;
}

}  // namespace quantd
