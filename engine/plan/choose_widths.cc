#include <string>

#include "absl/container/flat_hash_map.h"
#include "engine/plan/outline.h"

namespace quantd {
namespace {

// What the layers around some tensors of one grid ask for.
struct Demands {
  bool all_wide = true;
  bool must_be_narrow = false;
};

}  // namespace

void ChooseWidths(const Network& network, const Vetoes& vetoes, Plan& plan) {
  absl::flat_hash_map<std::string, std::string> founders;
  absl::flat_hash_map<std::string, Demands> demands;  // By founder.
  const auto founder_of = [&](const std::string& tensor) -> std::string {
    return founders.try_emplace(tensor, tensor).first->second;
  };
  for (const Layer& layer : network.layers) {
    const LayerChoice& choice = plan[layer];
    if (!choice.IsInteger()) continue;
    if (layer.role == Role::kMovement) {
      const std::string founder = founder_of(choice.inputs[0]);
      for (const std::string& output : choice.outputs) {
        founders[output] = founder;
      }
      continue;
    }
    const auto veto = vetoes.find(layer.id());
    const bool is_wide =
        veto != vetoes.end() && veto->second.rung == Rung::kWideActivations;
    for (const auto* tensors : {&choice.inputs, &choice.outputs}) {
      for (const std::string& tensor : *tensors) {
        demands[founder_of(tensor)].all_wide &= is_wide;
      }
    }
    // No kernel multiplies 16 bits by 16.
    if (layer.role == Role::kProduct && choice.inputs.size() == 2) {
      demands[founder_of(choice.inputs[1])].must_be_narrow = true;
    }
  }
  for (auto& [tensor, grid] : plan.activations) {
    const auto found = demands.find(founder_of(tensor));
    if (found == demands.end()) continue;
    const auto [all_wide, must_be_narrow] = found->second;
    if (!all_wide && !must_be_narrow) continue;
    const int bits = must_be_narrow ? 8 : 16;
    grid.SpanBits(SmallestType(bits, /*is_signed=*/false), bits);
  }
}

}  // namespace quantd
