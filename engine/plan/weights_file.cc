// What methods made of weights and biases: the plan's side file.
#include <cmath>

#include "engine/base/invalid.h"
#include "engine/graph/linear.h"
#include "engine/plan/identity.h"
#include "engine/plan/saved_form.h"

namespace quantd {
namespace {

constexpr uint32_t kFormatVersion = 1;

bool Fits(const v1::RefinedLayer& entry, const GraphIndex& index,
          const Layer& layer, const Grid& grid) {
  const std::optional<Linear> linear = Linear::Match(index, *layer.node);
  if (!linear) return false;
  const size_t bytes = linear->weights->size() * BitWidth(grid.type) / 8;
  const bool takes_bias = layer.bias_add || !layer.node->Is("MatMul");
  return (entry.weights().empty() || entry.weights().size() == bytes) &&
         (entry.bias().empty() ||
          (takes_bias && entry.bias_size() == linear->outputs)) &&
         std::ranges::all_of(entry.bias(),
                             [](float bias) { return std::isfinite(bias); });
}

// For RefinedLayer.source_sha256.
std::string SourceOf(const GraphIndex& index, const Layer& layer,
                     const Grid& grid, std::span<const float> factors) {
  const std::string digest = grid.source_sha256.value_or("");
  Sha256 source;
  source.Update(
      ToMessage({grid.Unlevelled(factors), "",
                 digest.empty() ? WeightsSha256(index, grid) : digest})
          .SerializeAsString());
  if (const Tensor* bias = index.Constant(layer.Bias())) {
    source.Update(bias->bytes());
  }
  return source.FinishHex();
}

}  // namespace

SharedBytes SaveFittedWeights(const Network& network, const v1::Plan& saved,
                              WeightStore store) {
  v1::RefinedWeights file;
  file.set_format_version(kFormatVersion);
  for (int i = 0; i < saved.layers_size(); ++i) {
    const v1::LayerPlan& layer = saved.layers(i);
    const auto taken = store.extract(layer.name());
    if (!taken) continue;
    const FittedLayer& fitted = taken.mapped();
    v1::RefinedLayer& entry = *file.add_layers();
    entry.set_name(layer.name());
    entry.set_source_sha256(SourceOf(network.index, network.layers[i],
                                     FromMessage(layer.weights(0)),
                                     layer.output_channel_factors()));
    entry.set_weights(fitted.weights.view());
    entry.mutable_bias()->Assign(fitted.bias.begin(), fitted.bias.end());
  }
  return SharedBytes(file.SerializeAsString());
}

absl::StatusOr<bool> AdoptFittedWeights(const Network& network,
                                        std::string_view file,
                                        std::string_view sha256, Plan& plan) {
  if (Sha256Hex(file) != sha256) {
    return Invalid(
        "its weights file ",
        file.empty() ? "is missing" : "belongs to another plan",
        ". To round to the nearest instead, delete refined_weights_sha256");
  }
  v1::RefinedWeights saved;
  if (!saved.ParseFromString(file) ||
      saved.format_version() != kFormatVersion) {
    return Invalid("its weights file is not in format ", kFormatVersion);
  }
  absl::flat_hash_map<std::string, v1::RefinedLayer*> entries;
  for (v1::RefinedLayer& entry : *saved.mutable_layers()) {
    entries[entry.name()] = &entry;
  }
  for (const Layer& layer : network.layers) {
    const LayerChoice& choice = plan[layer];
    if (!entries.contains(layer.id()) || choice.weights.size() != 1) continue;
    v1::RefinedLayer& entry = *entries[layer.id()];
    if (entry.source_sha256() == SourceOf(network.index, layer,
                                          choice.weights[0],
                                          choice.output_channel_factors) &&
        Fits(entry, network.index, layer, choice.weights[0])) {
      plan.fitted[layer.id()] = {
          SharedBytes(std::move(*entry.mutable_weights())),
          {entry.bias().begin(), entry.bias().end()}};
    }
  }
  return std::ssize(plan.fitted) < saved.layers_size();
}

}  // namespace quantd
