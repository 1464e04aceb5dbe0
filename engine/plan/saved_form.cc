#include "engine/plan/saved_form.h"

#include "engine/base/invalid.h"
#include "engine/plan/identity.h"

namespace quantd {
namespace {

template <typename Field>
auto ListOf(const Field& field) {
  return std::vector<typename Field::value_type>(field.begin(), field.end());
}

template <typename List, typename Field>
void Copy(const List& list, Field* field) {
  field->Assign(list.begin(), list.end());
}

// Of the weights for which a saved plan has not already said it, by name.
absl::StatusOr<std::map<std::string, std::string>> HashWeights(
    const GraphIndex& index, const Plan& plan, const SampleRunner& runner) {
  std::map<std::string, std::string> digests;
  std::vector<const Grid*> grids;
  for (const auto& [id, choice] : plan.layers) {
    for (const Grid& grid : choice.weights) {
      if (!grid.source_sha256 && digests.try_emplace(grid.name).second) {
        grids.push_back(&grid);
      }
    }
  }
  RETURN_IF_ERROR(runner.ForEachIndex(grids.size(), [&](size_t i) {
    digests.at(grids[i]->name) = WeightsSha256(index, *grids[i]);
    return absl::OkStatus();
  }));
  return digests;
}

}  // namespace

v1::TensorPlan ToMessage(const Grid& grid) {
  v1::TensorPlan message;
  message.set_name(grid.name);
  message.set_type(static_cast<v1::DataType>(grid.type));
  message.set_min(grid.min);
  message.set_max(grid.max);
  message.set_zero_point(grid.zero_point);
  if (grid.axis) message.set_axis(*grid.axis);
  message.set_block_size(grid.block_size);
  message.set_has_multipliers(grid.has_multipliers);
  Copy(grid.scales, message.mutable_scales());
  message.set_source_sha256(grid.source_sha256.value_or(""));
  return message;
}

Grid FromMessage(const v1::TensorPlan& message) {
  return {{static_cast<DType>(message.type()), message.min(), message.max(),
           message.zero_point(),
           message.has_axis() ? std::optional(message.axis()) : std::nullopt,
           message.block_size(), ListOf(message.scales()),
           message.has_multipliers()},
          message.name(),
          message.source_sha256()};
}

Rescalings RescalingsOf(const v1::Plan& message) {
  Rescalings rescalings;
  for (const v1::Rescaling& entry : message.rescalings()) {
    rescalings.push_back({entry.node(), ListOf(entry.inputs()),
                          entry.multiplies_input(), ListOf(entry.outputs()),
                          ListOf(entry.float_outputs())});
  }
  return rescalings;
}

absl::StatusOr<Plan> FromMessage(const v1::Plan& message) {
  Plan plan{message.options(), RescalingsOf(message)};
  for (const v1::TensorPlan& grid : message.activations()) {
    if (plan.activations.try_emplace(grid.name(), FromMessage(grid)).second) {
      continue;
    }
    return Invalid("activation '", grid.name(), "': it is listed twice");
  }
  for (const v1::LayerPlan& layer : message.layers()) {
    LayerChoice& choice =
        plan.layers[layer.name()] = {layer.precision(),
                                     layer.reason(),
                                     ListOf(layer.inputs()),
                                     ListOf(layer.outputs()),
                                     {},
                                     ListOf(layer.output_channel_factors()),
                                     layer.dynamic_range(),
                                     layer.float_input(),
                                     layer.float16()};
    for (const v1::TensorPlan& grid : layer.weights()) {
      choice.weights.push_back(FromMessage(grid));
    }
  }
  return plan;
}

absl::StatusOr<v1::Plan> SavePlan(const Network& network,
                                  const SampleRunner& runner, Plan& plan,
                                  SharedBytes& weights_file) {
  ASSIGN_OR_RETURN(const auto digests,
                   HashWeights(network.index, plan, runner));
  v1::Plan saved;
  *saved.mutable_options() = plan.options;
  for (const Rescaling& rescaling : plan.rescalings) {
    v1::Rescaling& entry = *saved.add_rescalings();
    entry.set_node(rescaling.node);
    Copy(rescaling.inputs, entry.mutable_inputs());
    entry.set_multiplies_input(rescaling.multiplies_input);
    Copy(rescaling.outputs, entry.mutable_outputs());
    Copy(rescaling.float_outputs, entry.mutable_float_outputs());
  }
  for (const auto& [name, grid] : plan.activations) {
    *saved.add_activations() = ToMessage(grid);
  }
  for (const Layer& layer : network.layers) {
    const LayerChoice& choice = plan[layer];
    v1::LayerPlan& entry = *saved.add_layers();
    entry.set_name(layer.id());
    entry.set_op_type(layer.node->op);
    entry.set_signature(SignatureOf(network.index, layer));
    entry.set_precision(choice.precision);
    entry.set_reason(choice.reason);
    Copy(choice.inputs, entry.mutable_inputs());
    Copy(choice.outputs, entry.mutable_outputs());
    for (const Grid& grid : choice.weights) {
      v1::TensorPlan& weights = *entry.add_weights() = ToMessage(grid);
      if (!grid.source_sha256) weights.set_source_sha256(digests.at(grid.name));
    }
    Copy(choice.output_channel_factors, entry.mutable_output_channel_factors());
    entry.set_dynamic_range(choice.dynamic_range);
    entry.set_float_input(choice.float_input);
    entry.set_float16(choice.float16);
  }
  if (plan.fitted.empty()) return saved;
  weights_file =
      SaveFittedWeights(network, saved, std::exchange(plan.fitted, {}));
  saved.set_refined_weights_sha256(Sha256Hex(weights_file.view()));
  return saved;
}

}  // namespace quantd
