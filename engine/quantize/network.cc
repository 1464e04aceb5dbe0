#include "engine/quantize/network.h"

#include "absl/status/status_macros.h"
#include "engine/options.h"
#include "engine/quantize/annotate.h"

namespace quantd {

absl::StatusOr<Network> Network::Of(const Model& prepared,
                                    const Selection& selection,
                                    const v1::Options& options) {
  Network network{GraphIndex(prepared), OptionsOfPlan(options),
                  RulesFor(options)};
  network.layers = FindLayers(network.index, network.rules);
  network.ties = FindTies(network.index, network.layers);
  ASSIGN_OR_RETURN(network.requested,
                   selection.Apply(network.index, network.layers));
  return network;
}

v1::Plan Network::Outline(const Vetoes& vetoes) const {
  v1::Plan plan = Partition(layers, rules, vetoes);
  *plan.mutable_options() = options;
  Annotate(index, layers, rules, plan);
  for (const Tie& tie : ties) AgreeOnGrids(tie, layers, plan);
  return plan;
}

}  // namespace quantd
