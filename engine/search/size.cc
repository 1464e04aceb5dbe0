#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "engine/config/options.h"
#include "engine/lower/realize.h"
#include "engine/onnx/export.h"
#include "engine/search/search.h"

namespace quantd {
namespace {

// The bytes of the nodes that unpack one layer's weights.
constexpr double kUnpackingBytes = 350;

// What 4-bit weights would do for one layer.
struct Saving {
  const Layer* layer;
  double bytes;
  double noise;
};

absl::StatusOr<double> BytesOf(const Network& network, const Plan& plan) {
  ASSIGN_OR_RETURN(
      Model model,
      Realize(WithFittedWeights(network.model(), plan, plan.fitted), plan));
  FinishForDelivery(network.options, model);
  ASSIGN_OR_RETURN(const ModelFiles files, ExportModel(model));
  return files.TotalBytes();
}

// The least noise for a byte comes first. Without samples to measure it, all
// layers are taken to add the same.
absl::StatusOr<std::vector<Saving>> SavingsOf(const Candidate& candidate,
                                              Evaluator& evaluator) {
  const Network& network = evaluator.network();
  const Sensitivity* sensitivity = nullptr;
  if (CanRefine(evaluator)) {
    ASSIGN_OR_RETURN(sensitivity, evaluator.SensitivityOf(
                                      candidate.plan, *candidate.statistics));
  }
  std::vector<Saving> savings;
  for (const Layer& layer : network.layers) {
    const LayerChoice& choice = candidate.plan[layer];
    const auto asked = network.requested.find(layer.id());
    if (layer.weights.size() != 1 || layer.prequantized ||
        layer.shares_weights || layer.scheme.weight_bits ||
        layer.scheme.weight_type || layer.scheme.block_size > 0 ||
        (asked != network.requested.end() &&
         asked->second.rung == Rung::kFloat) ||
        (choice.IsQuantized() && choice.weights[0].has_multipliers)) {
      continue;
    }
    const int64_t count =
        network.index.Constant(layer.node->inputs[layer.weights[0].position])
            ->size();
    const double bits =
        (choice.IsQuantized() ? 8 : 32) - 4 - (4.0 / kMultipliedBlock);
    Saving saving{&layer, (count * bits / 8) - kUnpackingBytes, 1};
    // Weights that a method left in float would be ruined, so they come last.
    if (!choice.IsQuantized()) {
      saving.noise = std::numeric_limits<double>::max();
    } else if (sensitivity && sensitivity->weights.contains(layer.id())) {
      const auto [noise, limit] = sensitivity->weights.at(layer.id());
      saving.noise = noise * limit * limit;
    }
    if (count % kMultipliedBlock == 0 && saving.bytes > 0) {
      savings.push_back(saving);
    }
  }
  std::ranges::stable_sort(
      savings, {}, [](const Saving& one) { return one.noise / one.bytes; });
  return savings;
}

// The first that save so many bytes together, less those that the last one has
// made needless.
std::vector<Saving> Choose(std::span<const Saving> savings, double bytes) {
  std::vector<Saving> chosen;
  for (const Saving& saving : savings) {
    if (bytes <= 0) break;
    bytes -= chosen.emplace_back(saving).bytes;
  }
  std::ranges::stable_sort(chosen, std::greater(), &Saving::noise);
  std::erase_if(chosen, [&](const Saving& saving) {
    const bool is_needless = bytes + saving.bytes <= 0;
    if (is_needless) bytes += saving.bytes;
    return is_needless;
  });
  return chosen;
}

}  // namespace

absl::StatusOr<bool> FitToSize(Evaluator& evaluator, Candidate& candidate,
                               const Job& job) {
  const Network& network = evaluator.network();
  if (!network.options.has_max_size() || !PacksFourBits(network.options)) {
    return false;
  }
  job.clock.BeginStep("fit the size");
  ASSIGN_OR_RETURN(const uint64_t most,
                   ParseMaxSize(network.options.max_size(),
                                job.report.sizes().float_bytes()));
  ASSIGN_OR_RETURN(double bytes, BytesOf(network, candidate.plan));
  bool has_narrowed = false;
  while (bytes > most) {
    ASSIGN_OR_RETURN(const std::vector<Saving> savings,
                     SavingsOf(candidate, evaluator));
    if (savings.empty()) break;
    // What the fitted layers add must still fit when they are fitted again.
    ASSIGN_OR_RETURN(const double plain, [&] {
      candidate.Replan();
      return BytesOf(network, candidate.plan);
    }());
    const double reserve = bytes - plain;
    for (const Saving& saving : Choose(savings, bytes - most)) {
      Veto& veto =
          candidate.vetoes.try_emplace(saving.layer->id(), "", Rung::kInteger)
              .first->second;
      veto.rung = std::min(veto.rung, Rung::kWeightsOnly);
      veto.width = Width::kFourBits;
      v1::RefinementReport& report = *job.report.mutable_refinement();
      report.set_narrowed_layers(report.narrowed_layers() + 1);
    }
    has_narrowed = true;
    candidate.Replan();
    ASSIGN_OR_RETURN(bytes, BytesOf(network, candidate.plan));
    bytes += reserve;
  }
  return has_narrowed;
}

}  // namespace quantd
