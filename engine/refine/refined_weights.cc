#include "engine/refine/refined_weights.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "common/sha256.h"
#include "engine/invalid.h"
#include "engine/passes/passes.h"
#include "engine/plan/identity.h"
#include "engine/quantize/grids.h"
#include "engine/quantize/plan_index.h"
#include "engine/refine/linear.h"

namespace quantd {
namespace {

bool Fits(const v1::RefinedLayer& refined, const GraphIndex& index,
          const Layer& layer, const v1::LayerPlan& plan) {
  const std::optional<Linear> linear = Linear::Match(index, *layer.node);
  if (!linear) return false;
  const size_t bytes =
      linear->weights->size() * BitsOf(plan.weights(0).type()) / 8;
  const bool takes_bias = layer.bias_add || !layer.node->Is("MatMul");
  return (refined.weights().empty() || refined.weights().size() == bytes) &&
         (refined.bias().empty() ||
          (takes_bias && refined.bias_size() == linear->outputs)) &&
         std::ranges::all_of(refined.bias(),
                             [](float bias) { return std::isfinite(bias); });
}

}  // namespace

std::string RefinementSource(const GraphIndex& index, const Layer& layer,
                             const v1::LayerPlan& plan) {
  v1::TensorPlan grid =
      Unlevelled(plan.weights(0), plan.output_channel_factors());
  grid.clear_name();
  if (grid.source_sha256().empty()) {
    grid.set_source_sha256(WeightsSha256(index, layer, 0));
  }
  Sha256 source;
  source.Update(grid.SerializeAsString());
  if (const Tensor* bias = index.Constant(layer.Bias())) {
    source.Update(bias->bytes());
  }
  return source.FinishHex();
}

void Install(const v1::RefinedLayer& refined, const Layer& layer,
             const v1::LayerPlan& plan, Editor& editor) {
  const Node& node = *layer.node;
  if (!refined.weights().empty()) {
    const v1::TensorPlan& grid = plan.weights(0);
    const Tensor integers(static_cast<DType>(grid.type()),
                          editor.Constant(node.inputs[1])->shape(),
                          SharedBytes(refined.weights(), nullptr));
    editor.SetInput(
        node, 1,
        editor.AddConstant(
            absl::StrCat(node.inputs[1], "_refined"),
            DequantizeWeights(
                integers, Unlevelled(grid, plan.output_channel_factors()))));
  }
  if (refined.bias().empty()) return;
  const Node& reader = layer.bias_add ? *layer.bias_add : node;
  editor.SetInput(
      reader, layer.bias_add ? reader.inputs[0] == node.outputs[0] : 2,
      editor.AddConstant(absl::StrCat(node.name, "_corrected_bias"),
                         Tensor::Vector<float>(
                             {refined.bias().begin(), refined.bias().end()})));
}

Model WithRefinedWeights(const Network& network, const v1::Plan& plan,
                         const v1::RefinedWeights& refined) {
  Model model = network.model();
  if (refined.layers().empty()) return model;
  absl::flat_hash_map<std::string, const v1::RefinedLayer*> by_name;
  for (const v1::RefinedLayer& layer : refined.layers()) {
    by_name[layer.name()] = &layer;
  }
  {
    Editor editor(model);
    const std::vector<Layer> layers = FindLayers(editor, network.rules);
    for (size_t i = 0; i < layers.size(); ++i) {
      const auto found = by_name.find(layers[i].node->name);
      if (found != by_name.end()) {
        Install(*found->second, layers[i], plan.layers(i), editor);
      }
    }
  }
  RemoveDeadCode(model);
  return model;
}

absl::StatusOr<v1::RefinedWeights> AdoptRefinedWeights(const Network& network,
                                                       const v1::Plan& plan,
                                                       std::string_view file) {
  if (Sha256Hex(file) != plan.refined_weights_sha256()) {
    return Invalid(
        "its weights file ",
        file.empty() ? "is missing" : "belongs to another plan",
        ". To round to the nearest instead, delete refined_weights_sha256");
  }
  v1::RefinedWeights refined;
  if (!refined.ParseFromString(file) ||
      refined.format_version() != kRefinedWeightsFormatVersion) {
    return Invalid("its weights file is not in format ",
                   kRefinedWeightsFormatVersion);
  }
  absl::flat_hash_map<std::string, size_t> places;
  for (size_t i = 0; i < network.layers.size(); ++i) {
    if (IsQuantized(plan.layers(i)) && plan.layers(i).weights_size() == 1) {
      places[plan.layers(i).name()] = i;
    }
  }
  google::protobuf::erase_if(
      *refined.mutable_layers(), [&](const v1::RefinedLayer& entry) {
        const auto place = places.find(entry.name());
        if (place == places.end()) return true;
        const Layer& layer = network.layers[place->second];
        const v1::LayerPlan& decided = plan.layers(place->second);
        return entry.source_sha256() !=
                   RefinementSource(network.index, layer, decided) ||
               !Fits(entry, network.index, layer, decided);
      });
  return refined;
}

}  // namespace quantd
