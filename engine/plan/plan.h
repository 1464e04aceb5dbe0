#ifndef QUANTD_ENGINE_PLAN_PLAN_H_
#define QUANTD_ENGINE_PLAN_PLAN_H_

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/linked_hash_map.h"
#include "engine/encoding/encoding.h"
#include "engine/network/layers.h"
#include "engine/passes/rescale.h"

namespace quantd {

// The encoding of one tensor of the float model.
struct Grid : Encoding {
  auto operator<=>(const Grid&) const = default;

  std::string name;
  // As in v1::TensorPlan, if a saved plan gave it.
  std::optional<std::string> source_sha256;
};

// The fields are those of v1::LayerPlan.
struct LayerChoice {
  auto operator<=>(const LayerChoice&) const = default;

  bool IsInteger() const { return precision == v1::PRECISION_INTEGER; }
  // Those that it needs grids for if it is integer.
  std::vector<std::string> InputsOf(const Layer& layer) const {
    return dynamic_range ? std::vector<std::string>() : layer.Inputs();
  }
  // Also if only its weights are.
  bool IsQuantized() const {
    return IsInteger() || precision == v1::PRECISION_WEIGHTS_ONLY;
  }

  v1::Precision precision = v1::PRECISION_INTEGER;
  std::string reason;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<Grid> weights;
  std::vector<float> output_channel_factors;
  bool dynamic_range = false;
  bool float_input = false;
  bool float16 = false;
};

// What a method made of one layer's constants. Each part is empty if it is as
// plain rounding gives it.
struct FittedLayer {
  SharedBytes weights;  // In the type of their grid.
  std::vector<float> bias;
};
using WeightStore = std::map<std::string, FittedLayer>;  // By the layer's id.

// Every decision that turns a float model into a quantized one.
struct Plan {
  const LayerChoice& operator[](const Layer& layer) const {
    return layers.at(layer.id());
  }
  LayerChoice& operator[](const Layer& layer) { return layers.at(layer.id()); }

  const Target& target() const { return TargetFor(options); }
  // The grid of the layer's first input, or null if it reads floats.
  const Grid* InputOf(const LayerChoice& layer) const {
    return layer.inputs.empty() ? nullptr : &activations.at(layer.inputs[0]);
  }
  // Such a range covers a whole batch, so the rows of one do not run as they
  // would alone.
  bool HasDynamicRanges() const {
    return std::ranges::any_of(
        layers, [](const auto& entry) { return entry.second.dynamic_range; });
  }
  bool HasFloat16() const {
    return std::ranges::any_of(
        layers, [](const auto& entry) { return entry.second.float16; });
  }
  // Whether any of the layer's activations has over 8 bits.
  bool IsWide(const LayerChoice& layer) const {
    const auto is_wide = [&](const std::string& tensor) {
      return BitWidth(activations.at(tensor).type) > 8;
    };
    return std::ranges::any_of(layer.inputs, is_wide) ||
           std::ranges::any_of(layer.outputs, is_wide);
  }
  // Leaves every layer in float, and every grid as it is.
  void LeaveInFloat() {
    for (auto& [id, layer] : layers) {
      if (layer.IsQuantized()) layer.precision = v1::PRECISION_FLOAT;
    }
  }

  v1::Options options;
  // These come first: the layers and grids are those of the rescaled model.
  Rescalings rescalings;
  absl::flat_hash_map<std::string, LayerChoice> layers;  // By id.
  absl::linked_hash_map<std::string, Grid> activations;  // By name.
  WeightStore fitted;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_PLAN_H_
