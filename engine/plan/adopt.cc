#include "engine/plan/adopt.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "engine/base/invalid.h"
#include "engine/encoding/encoding.h"
#include "engine/plan/choose_scales.h"
#include "engine/plan/identity.h"
#include "engine/plan/saved_form.h"

namespace quantd {
namespace {

absl::Status CheckSameLayers(const Network& network, const v1::Plan& plan) {
  const auto planned = static_cast<size_t>(plan.layers_size());
  for (size_t i = 0; i < std::max(planned, network.layers.size()); ++i) {
    const auto describe = [](std::string_view name, std::string_view what) {
      return absl::StrCat("'", name, "', ", what);
    };
    const std::string wanted =
        i < planned
            ? describe(plan.layers(i).name(), plan.layers(i).signature())
            : "absent";
    const std::string found =
        i < network.layers.size()
            ? describe(network.layers[i].node->name,
                       SignatureOf(network.index, network.layers[i]))
            : "absent";
    if (wanted == found) continue;
    return Invalid("it is for another graph. Layer ", i, " of the plan is ",
                   wanted, "; that of the model is ", found,
                   ". Layers are compared after the float rewrites");
  }
  return absl::OkStatus();
}

bool ArePositive(std::span<const float> numbers) {
  return std::ranges::all_of(numbers, [](float number) {
    return std::isnormal(number) && number > 0;
  });
}

class Adopter {
 public:
  Adopter(const Network& network, const Plan& plan)
      : network_(network),
        plan_(plan),
        is_float8_(MakeScheme(network.options)->input_type == DType::kFloat8) {}

  absl::Status CheckActivation(const Grid& grid) const {
    if (grid.axis || grid.block_size > 0 || grid.scales.size() != 1) {
      return Invalid("it should have one scale and no axis");
    }
    return CheckGrid(grid, network_.target().input_types);
  }

  absl::Status Adopt(const Layer& layer, LayerChoice& choice) {
    if (choice.precision == v1::PRECISION_FLOAT16) {
      choice.precision = v1::PRECISION_FLOAT;
      choice.float16 = true;
    }
    RETURN_IF_ERROR(CheckPrecision(layer, choice));
    if (choice.float16 && !layer.scheme.in_half) {
      return Invalid("the plan's options do not give it float16");
    }
    if (choice.IsInteger() && choice.dynamic_range &&
        (!layer.IsDense() || layer.scheme.IsWide() ||
         !network_.target().Has(Rung::kDynamicRange))) {
      return Invalid("it cannot have a dynamic_range");
    }
    if (choice.IsInteger()) {
      if (!layer.scheme.in_half || choice.float16) choice.reason.clear();
      RETURN_IF_ERROR(CheckActivations(layer, choice));
    } else {
      if (choice.reason.empty()) choice.reason = "the plan says so";
      choice.dynamic_range = false;
      choice.inputs.clear();
      choice.outputs.clear();
    }
    if (!choice.IsQuantized()) {
      choice.weights.clear();
      choice.output_channel_factors.clear();
      return absl::OkStatus();
    }
    if (choice.weights.size() != layer.weights.size()) {
      return Invalid("it needs ", layer.weights.size(),
                     " entries in weights, but has ", choice.weights.size());
    }
    for (size_t which = 0; which < choice.weights.size(); ++which) {
      RETURN_IF_ERROR(AdoptWeights(layer, which, choice)).SetPrepend()
          << "the grid of its weights: ";
    }
    return absl::OkStatus();
  }

  int retrained() const { return retrained_; }

 private:
  absl::Status CheckGrid(const Grid& grid, std::span<const DType> taken) const {
    if (!IsGridType(grid.type)) {
      return Invalid(
          "its type should be an integer of 8 or 16 bits, int32, or float8");
    }
    const IntegerRange held = RangeOf(grid.type);
    if (held.min > grid.min || grid.min > grid.zero_point ||
        grid.zero_point > grid.max || grid.max > held.max ||
        grid.min == grid.max || int64_t{grid.max} - grid.min > 0xFFFF) {
      return Invalid("min ", grid.min, ", zero_point ", grid.zero_point,
                     " and max ", grid.max,
                     " should rise within its type, and span up to 16 bits");
    }
    if (!ArePositive(grid.scales)) {
      return Invalid("its scales should be finite and above 0");
    }
    if (network_.target().symmetric_only &&
        (grid.zero_point != 0 || grid.min != -grid.max)) {
      return Invalid(
          "the plan's target or format needs min = -max, and no "
          "zero point");
    }
    const bool is_qdq = network_.options.format() == v1::FORMAT_QDQ;
    if (is_qdq &&
        (BitWidth(grid.type) > 16 ||
         (!taken.empty() && std::ranges::count(taken, grid.type) == 0))) {
      return Invalid("the plan's target has no Q and DQ for its type");
    }
    if (grid.IsFloat8() != is_float8_ ||
        (grid.IsFloat8() && grid.max != held.max)) {
      return Invalid(
          "its type should be float8 just if the plan's options say so, and "
          "then its max 448");
    }
    if (is_qdq && BitWidth(grid.type) > 8 &&
        network_.model().opset() < kWideIntegerOpset) {
      return Invalid(
          "16 bits need a newer opset than the plan was made for; calibrate "
          "again with an override");
    }
    return absl::OkStatus();
  }

  absl::Status CheckPrecision(const Layer& layer,
                              const LayerChoice& choice) const {
    const v1::Precision precision = choice.precision;
    if (layer.prequantized != (precision == v1::PRECISION_PREQUANTIZED) ||
        precision == v1::PRECISION_UNSPECIFIED ||
        !v1::Precision_IsValid(precision)) {
      return Invalid("its precision is missing, or is not one it can have");
    }
    if (choice.IsInteger() && !layer.obstacle.empty()) {
      return Invalid("it cannot be integer: ", layer.obstacle);
    }
    if (precision == v1::PRECISION_WEIGHTS_ONLY &&
        (layer.weights.empty() ||
         !(network_.target().Has(Rung::kWeightsOnly) ||
           (choice.weights.size() == 1 && choice.weights[0].HasPackedBlocks() &&
            layer.IsDense())))) {
      return Invalid("it has no weights that can be stored alone");
    }
    return absl::OkStatus();
  }

  absl::Status CheckActivations(const Layer& layer, const LayerChoice& choice) {
    const std::vector<std::string> inputs = choice.InputsOf(layer);
    std::vector<std::string> outputs = layer.last().outputs;
    std::erase(outputs, "");
    if (layer.rounding == Output::kFloat ||
        (layer.rounding == Output::kOnDemand && choice.outputs.empty())) {
      outputs.clear();
    }
    if (!std::ranges::equal(choice.inputs, inputs) ||
        !std::ranges::equal(choice.outputs, outputs)) {
      return Invalid("to be integer, its inputs should be [",
                     absl::StrJoin(inputs, ", "), "] and its outputs [",
                     absl::StrJoin(outputs, ", "), "]");
    }
    for (const auto* tensors : {&choice.inputs, &choice.outputs}) {
      for (const std::string& tensor : *tensors) {
        if (!plan_.activations.contains(tensor)) {
          return Invalid("activations has no grid for '", tensor, "'");
        }
        if (levelled_.contains(tensor)) {
          return Invalid("it cannot read '", tensor,
                         "', whose maker has output_channel_factors");
        }
      }
    }
    if (!choice.output_channel_factors.empty()) {
      levelled_.insert(layer.output());
    }
    return absl::OkStatus();
  }

  // A bias that has grown, or an input's scale that has shrunk, can leave the
  // bias more steps than an integer holds.
  bool BiasOverflows(const Layer& layer, const LayerChoice& choice) const {
    const Tensor* bias = network_.index.Constant(layer.Bias(), DType::kFloat32);
    if (!bias || layer.role != Role::kProduct || choice.inputs.empty() ||
        is_float8_ || choice.weights[0].scales.empty()) {
      return false;
    }
    const std::vector<float> scales =
        BiasScales(*plan_.InputOf(choice),
                   choice.weights[0].Unlevelled(choice.output_channel_factors));
    size_t channel = 0;
    return std::ranges::any_of(bias->values<float>(), [&](float value) {
      return std::abs(value) / scales[channel++ % scales.size()] >
             std::ldexp(1.5, layer.scheme.sum_bits - 2);
    });
  }

  absl::Status AdoptWeights(const Layer& layer, size_t which,
                            LayerChoice& choice) {
    Grid& grid = choice.weights[which];
    const WeightInput& input = layer.weights[which];
    grid.name = layer.node->inputs[input.position];
    RETURN_IF_ERROR(CheckGrid(grid, network_.target().weight_types));
    if (grid.max - grid.zero_point != grid.zero_point - grid.min) {
      return Invalid("its zero_point should be midway between min and max");
    }
    if (grid.has_multipliers &&
        (grid.type != DType::kInt8 || grid.max != kMultipliedLimit ||
         grid.block_size > 0)) {
      return Invalid("has_multipliers needs int8 up to ", kMultipliedLimit,
                     ", and no block_size");
    }
    if (grid.axis && grid.axis != input.channel_axis) {
      return Invalid("its axis is not the one that counts output channels");
    }
    if (grid.block_size > 0 &&
        (choice.IsInteger() || !(layer.IsDense() || layer.node->Is("Gather")) ||
         !grid.axis || grid.block_size != layer.scheme.block_size)) {
      return Invalid("its block_size is not that of the plan's options");
    }
    const size_t channels = ElementCount(
        grid.ShapeOfScales(network_.index.Constant(grid.name)->shape()));
    if (!grid.scales.empty() && grid.scales.size() != channels) {
      return Invalid("it should have ", channels, " scales or none, not ",
                     grid.scales.size());
    }
    const auto& factors = choice.output_channel_factors;
    const bool can_level =
        layer.node->Is("Conv") && grid.axis &&
        (!layer.activation || layer.activation->Is("Relu")) &&
        network_.target().in_onnx_runtime;
    if (!factors.empty() &&
        (!can_level || factors.size() != channels || !ArePositive(factors))) {
      return Invalid("output_channel_factors do not fit it");
    }

    const std::string digest = WeightsSha256(network_.index, grid);
    const bool changed =
        (!grid.source_sha256->empty() && grid.source_sha256 != digest) ||
        BiasOverflows(layer, choice);
    retrained_ += changed ? 1 : 0;
    if (changed || grid.scales.empty()) {
      ChooseWeightScales(network_, layer, which, plan_.InputOf(choice), grid);
      grid.source_sha256 = digest;
      for (size_t c = 0; c < factors.size(); ++c) grid.scales[c] /= factors[c];
    }
    if (choice.IsInteger()) return absl::OkStatus();
    // The layer may have been integer before an edit.
    grid.scales = grid.Unlevelled(factors).scales;
    choice.output_channel_factors.clear();
    if (grid.zero_point != 0) {
      grid.Shift(SmallestType(BitWidth(grid.type), true), 0);
    }
    return absl::OkStatus();
  }

  const Network& network_;
  const Plan& plan_;
  const bool is_float8_;
  absl::flat_hash_set<std::string> levelled_;
  int retrained_ = 0;
};

}  // namespace

absl::StatusOr<Plan> AdoptPlan(const Network& network, const v1::Plan& saved,
                               int& retrained) {
  RETURN_IF_ERROR(CheckSameLayers(network, saved));
  ASSIGN_OR_RETURN(Plan plan, FromMessage(saved));
  plan.options = network.options;
  Adopter adopter(network, plan);
  for (const auto& [name, grid] : plan.activations) {
    RETURN_IF_ERROR(adopter.CheckActivation(grid)).SetPrepend()
        << "activation '" << name << "': ";
  }
  for (const Layer& layer : network.layers) {
    RETURN_IF_ERROR(adopter.Adopt(layer, plan[layer])).SetPrepend()
        << "layer '" << layer.id() << "': ";
  }
  retrained = adopter.retrained();
  return plan;
}

}  // namespace quantd
