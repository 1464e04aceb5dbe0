#include "engine/plan/adopt.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "engine/calibrate/choose_scales.h"
#include "engine/invalid.h"
#include "engine/plan/identity.h"
#include "engine/quantize/grids.h"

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

bool ArePositive(const google::protobuf::RepeatedField<float>& numbers) {
  return std::ranges::all_of(numbers, [](float number) {
    return std::isnormal(number) && number > 0;
  });
}

class Adopter {
 public:
  explicit Adopter(const Network& network) : network_(network) {}

  absl::Status AddActivation(const v1::TensorPlan& grid) {
    if (!grids_.emplace(grid.name(), &grid).second) {
      return Invalid("it is listed twice");
    }
    if (grid.has_axis() || grid.block_size() > 0 || grid.scales_size() != 1) {
      return Invalid("it should have one scale and no axis");
    }
    return CheckGrid(grid);
  }

  absl::Status Adopt(const Layer& layer, v1::LayerPlan& plan) {
    plan.set_op_type(layer.node->op);
    RETURN_IF_ERROR(CheckPrecision(layer, plan));
    if (IsInteger(plan) && plan.dynamic_range() != layer.IsDynamic()) {
      return Invalid("its dynamic_range is not that of the plan's options");
    }
    if (IsInteger(plan)) {
      plan.clear_reason();
      RETURN_IF_ERROR(CheckActivations(layer, plan));
    } else {
      if (plan.reason().empty()) plan.set_reason("the plan says so");
      plan.clear_dynamic_range();
      plan.clear_inputs();
      plan.clear_outputs();
    }
    if (!IsQuantized(plan)) {
      plan.clear_weights();
      plan.clear_output_channel_factors();
      return absl::OkStatus();
    }
    if (plan.weights_size() != std::ssize(layer.weights)) {
      return Invalid("it needs ", layer.weights.size(),
                     " entries in weights, but has ", plan.weights_size());
    }
    for (int which = 0; which < plan.weights_size(); ++which) {
      RETURN_IF_ERROR(AdoptWeights(layer, which, plan)).SetPrepend()
          << "the grid of its weights: ";
    }
    return absl::OkStatus();
  }

  int retrained() const { return retrained_; }

 private:
  absl::Status CheckGrid(const v1::TensorPlan& grid) const {
    if (!IsGridType(grid.type())) {
      return Invalid("its type should be an integer of 8 or 16 bits, or int32");
    }
    const IntegerRange held = RangeOf(grid.type());
    if (held.min > grid.min() || grid.min() > grid.zero_point() ||
        grid.zero_point() > grid.max() || grid.max() > held.max ||
        grid.min() == grid.max() || int64_t{grid.max()} - grid.min() > 0xFFFF) {
      return Invalid("min ", grid.min(), ", zero_point ", grid.zero_point(),
                     " and max ", grid.max(),
                     " should rise within its type, and span up to 16 bits");
    }
    if (!ArePositive(grid.scales())) {
      return Invalid("its scales should be finite and above 0");
    }
    if (network_.rules.symmetric_only &&
        (grid.zero_point() != 0 || grid.min() != -grid.max())) {
      return Invalid(
          "the plan's target or format needs min = -max, and no "
          "zero point");
    }
    const bool is_qdq = network_.options.format() == v1::FORMAT_QDQ;
    if (is_qdq && (BitsOf(grid.type()) > 16 ||
                   (network_.rules.kernels == Kernels::kTensorRt &&
                    BitsOf(grid.type()) > 8))) {
      return Invalid("the plan's target has no Q and DQ for its type");
    }
    if (is_qdq && BitsOf(grid.type()) > 8 &&
        network_.model().opset() < kWideIntegerOpset) {
      return Invalid(
          "16 bits need a newer opset than the plan was made for; calibrate "
          "again with an override");
    }
    return absl::OkStatus();
  }

  absl::Status CheckPrecision(const Layer& layer,
                              const v1::LayerPlan& plan) const {
    const v1::Precision precision = plan.precision();
    if (layer.prequantized != (precision == v1::PRECISION_PREQUANTIZED) ||
        precision == v1::PRECISION_UNSPECIFIED ||
        !v1::Precision_IsValid(precision)) {
      return Invalid("its precision is missing, or is not one it can have");
    }
    if (IsInteger(plan) && !layer.obstacle.empty()) {
      return Invalid("it cannot be integer: ", layer.obstacle);
    }
    if (precision == v1::PRECISION_WEIGHTS_ONLY &&
        (layer.weights.empty() || network_.rules.symmetric_only)) {
      return Invalid("it has no weights that can be stored alone");
    }
    return absl::OkStatus();
  }

  absl::Status CheckActivations(const Layer& layer, const v1::LayerPlan& plan) {
    const std::vector<std::string> inputs = layer.Inputs();
    std::vector<std::string> outputs = layer.last().outputs;
    std::erase(outputs, "");
    if (layer.rounding == Output::kFloat ||
        (layer.rounding == Output::kOnDemand && plan.outputs().empty())) {
      outputs.clear();
    }
    if (!std::ranges::equal(plan.inputs(), inputs) ||
        !std::ranges::equal(plan.outputs(), outputs)) {
      return Invalid("to be integer, its inputs should be [",
                     absl::StrJoin(inputs, ", "), "] and its outputs [",
                     absl::StrJoin(outputs, ", "), "]");
    }
    for (const auto* tensors : {&plan.inputs(), &plan.outputs()}) {
      for (const std::string& tensor : *tensors) {
        if (!grids_.contains(tensor)) {
          return Invalid("activations has no grid for '", tensor, "'");
        }
        if (levelled_.contains(tensor)) {
          return Invalid("it cannot read '", tensor,
                         "', whose maker has output_channel_factors");
        }
      }
    }
    if (!plan.output_channel_factors().empty()) {
      levelled_.insert(layer.output());
    }
    return absl::OkStatus();
  }

  // A bias that has grown, or an input's scale that has shrunk, can leave the
  // bias more steps than an integer holds.
  bool BiasOverflows(const Layer& layer, const v1::LayerPlan& plan) const {
    const Tensor* bias = network_.index.Constant(layer.Bias(), DType::kFloat32);
    if (!bias || layer.role != Role::kProduct || plan.inputs().empty() ||
        plan.weights(0).scales().empty()) {
      return false;
    }
    const std::vector<float> scales =
        BiasScales(*grids_.at(plan.inputs(0)),
                   Unlevelled(plan.weights(0), plan.output_channel_factors()));
    size_t channel = 0;
    return std::ranges::any_of(bias->values<float>(), [&](float value) {
      return std::abs(value) / scales[channel++ % scales.size()] >
             std::ldexp(1.5, layer.scheme.sum_bits - 2);
    });
  }

  absl::Status AdoptWeights(const Layer& layer, int which,
                            v1::LayerPlan& plan) {
    v1::TensorPlan& grid = *plan.mutable_weights(which);
    const WeightInput& input = layer.weights[which];
    grid.set_name(layer.node->inputs[input.position]);
    RETURN_IF_ERROR(CheckGrid(grid));
    if (grid.max() - grid.zero_point() != grid.zero_point() - grid.min()) {
      return Invalid("its zero_point should be midway between min and max");
    }
    if (grid.has_axis() && grid.axis() != input.channel_axis) {
      return Invalid("its axis is not the one that counts output channels");
    }
    if (grid.block_size() > 0 &&
        (IsInteger(plan) || !(layer.IsDense() || layer.node->Is("Gather")) ||
         !grid.has_axis() || grid.block_size() != layer.scheme.block_size)) {
      return Invalid("its block_size is not that of the plan's options");
    }
    const int64_t channels = ElementCount(
        ShapeOfScales(network_.index.Constant(grid.name())->shape(), grid));
    if (!grid.scales().empty() && grid.scales_size() != channels) {
      return Invalid("it should have ", channels, " scales or none, not ",
                     grid.scales_size());
    }
    const auto& factors = plan.output_channel_factors();
    const bool can_level =
        layer.node->Is("Conv") && grid.has_axis() &&
        (!layer.activation || layer.activation->Is("Relu")) &&
        network_.rules.kernels == Kernels::kOnnxRuntime;
    if (!factors.empty() &&
        (!can_level || factors.size() != channels || !ArePositive(factors))) {
      return Invalid("output_channel_factors do not fit it");
    }

    const std::string digest = WeightsSha256(network_.index, layer, which);
    const bool changed =
        (!grid.source_sha256().empty() && grid.source_sha256() != digest) ||
        BiasOverflows(layer, plan);
    retrained_ += changed ? 1 : 0;
    if (changed || grid.scales().empty()) {
      ChooseWeightScales(
          network_, layer, which,
          plan.inputs().empty() ? nullptr : grids_.at(plan.inputs(0)), grid);
      grid.set_source_sha256(digest);
      for (int c = 0; c < factors.size(); ++c) {
        (*grid.mutable_scales())[c] /= factors[c];
      }
    }
    if (IsInteger(plan)) return absl::OkStatus();
    // The layer may have been integer before an edit.
    grid = Unlevelled(grid, factors);
    plan.clear_output_channel_factors();
    if (grid.zero_point() != 0) {
      grid = Shifted(grid, SmallestType(BitsOf(grid.type()), true), 0);
    }
    return absl::OkStatus();
  }

  const Network& network_;
  absl::flat_hash_map<std::string, const v1::TensorPlan*> grids_;
  absl::flat_hash_set<std::string> levelled_;
  int retrained_ = 0;
};

}  // namespace

absl::StatusOr<int> AdoptPlan(const Network& network, v1::Plan& plan) {
  RETURN_IF_ERROR(CheckSameLayers(network, plan));
  *plan.mutable_options() = network.options;
  Adopter adopter(network);
  for (const v1::TensorPlan& grid : plan.activations()) {
    RETURN_IF_ERROR(adopter.AddActivation(grid)).SetPrepend()
        << "activation '" << grid.name() << "': ";
  }
  for (size_t i = 0; i < network.layers.size(); ++i) {
    RETURN_IF_ERROR(adopter.Adopt(network.layers[i], *plan.mutable_layers(i)))
            .SetPrepend()
        << "layer '" << plan.layers(i).name() << "': ";
  }
  return adopter.retrained();
}

}  // namespace quantd
