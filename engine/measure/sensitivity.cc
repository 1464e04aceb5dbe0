#include "engine/measure/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "engine/graph/linear.h"
#include "engine/lower/realize.h"
#include "engine/runtime/gradients.h"
#include "engine/runtime/scans.h"

namespace quantd {
namespace {

std::map<std::string, std::vector<std::string>> GridFamilies(
    const Network& network, const Plan& plan) {
  std::map<std::string, std::vector<std::string>> families;
  std::map<std::string, std::string> founder_of;
  const auto add = [&](const std::string& tensor, const std::string& founder) {
    if (founder_of.try_emplace(tensor, founder).second) {
      families[founder].push_back(tensor);
    }
  };
  for (const Layer& layer : network.layers) {
    if (network.index.GraphOf(*layer.node) != &network.model().graph) continue;
    const LayerChoice& choice = plan[layer];
    for (const std::string& input : choice.inputs) add(input, input);
    for (const std::string& output : choice.outputs) {
      add(output, layer.role == Role::kMovement
                      ? founder_of.at(choice.inputs[0])
                      : output);
    }
  }
  return families;
}

double SumOfSquares(std::span<const float> values) {
  return SumPowers(values, values).expected;
}

// For rows of so many columns.
std::vector<float> SquaresByColumn(const Tensor& rows, int64_t columns,
                                   std::span<const double> row_weights = {}) {
  std::vector<float> sums(columns);
  for (int64_t row = 0; row < rows.size() / columns; ++row) {
    const float* values = rows.values<float>().data() + (row * columns);
    const auto weight =
        static_cast<float>(row_weights.empty() ? 1 : row_weights[row]);
#pragma omp simd
    for (int64_t c = 0; c < columns; ++c) {
      sums[c] += weight * values[c] * values[c];
    }
  }
  return sums;
}

std::vector<double> SquaresByRow(const Tensor& rows, int64_t columns) {
  std::vector<double> sums(rows.size() / columns);
  for (size_t row = 0; row < sums.size(); ++row) {
    sums[row] =
        SumOfSquares(rows.values<float>().subspan(row * columns, columns));
  }
  return sums;
}

// By output channel, the noise of errors in its weights that have a variance
// of 1.
std::vector<float> GainsOfWeights(const Linear& linear, const Value& input,
                                  const Value& gradient) {
  if (linear.is_matrix) {
    return SquaresByColumn(gradient.Plain(), linear.outputs,
                           SquaresByRow(input.Plain(), linear.channels));
  }
  const std::vector<float> powers =
      SquaresByColumn(input.ChannelsLast(), linear.inputs());
  std::vector<float> by_group(linear.groups);
  const float per_pixel =
      1.0F * linear.taps * linear.inputs() / input.tensor.size();
  for (int64_t c = 0; c < linear.inputs(); ++c) {
    by_group[c / linear.channels] += powers[c] * per_pixel;
  }
  std::vector<float> gains =
      SquaresByColumn(gradient.ChannelsLast(), linear.outputs);
  for (int64_t o = 0; o < linear.outputs; ++o) {
    gains[o] *= by_group[linear.FirstInput(o) / linear.channels];
  }
  return gains;
}

// Each row of a table has a step of its own.
double NoiseOfLookup(const Tensor& rows, const Tensor& gradient, int limit) {
  const int64_t width = rows.shape().back();
  double noise = 0;
  for (int64_t first = 0; first < rows.size(); first += width) {
    const Extremes extremes =
        FindExtremes(rows.values<float>().subspan(first, width));
    noise += std::pow(std::max(-extremes.low, extremes.high) / limit, 2) / 12 *
             SumOfSquares(gradient.values<float>().subspan(first, width));
  }
  return noise;
}

// A layer whose weights' noise is measured.
struct Weighted {
  const Layer* layer;
  std::vector<double> variances;  // Of each output channel's errors.
  // Where no formula fits: its step, with only this layer quantized.
  std::unique_ptr<Piece> piece;
};

// What one sample shows.
struct Seen {
  std::map<std::string, std::pair<ErrorProfile, double>> sites;
  std::map<std::string, double> weights;
};

class Probe {
 public:
  Probe(const Steps& steps, const Plan& plan, Sensitivity& total)
      : steps_(steps), plan_(plan), total_(total), weighted_(steps.size()) {}

  absl::Status Prepare(const StatisticsByTensor& statistics) {
    const Network& network = steps_.network();
    for (auto& [tensor, family] : GridFamilies(network, plan_)) {
      // The grid of a levelled output is for other values than the statistics.
      const auto seen = statistics.find(tensor);
      Bounds extremes = plan_.activations.at(tensor).Ends();
      if (seen != statistics.end()) {
        extremes = {std::min(extremes.low, seen->second.extremes().low),
                    std::max(extremes.high, seen->second.extremes().high)};
      }
      total_.sites.try_emplace(tensor, std::move(family),
                               ErrorProfile(extremes));
      empty_.try_emplace(tensor, extremes);
    }
    absl::flat_hash_map<std::string, size_t> step_of;
    for (size_t i = steps_.size(); i-- > 0;) {
      ForEachNode(steps_[i].floats.model().graph,
                  [&](const Node& node) { step_of[node.name] = i; });
      if (!steps_[i].layer) continue;
      const LayerChoice& choice = plan_[*steps_[i].layer];
      for (const std::string& input : choice.inputs) first_reader_[input] = i;
      made_rounded_.insert(choice.outputs.begin(), choice.outputs.end());
    }
    Plan alone = plan_;
    alone.LeaveInFloat();
    for (const Layer& layer : network.layers) {
      RETURN_IF_ERROR(AddWeights(layer, step_of.at(layer.id()), alone));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Seen> Run(const BackwardPass& pass,
                           const Sample& sample) const {
    Seen seen;
    Frontier rounded;  // Gradients through the readers that round a float.
    RETURN_IF_ERROR(
        pass.Run(sample, [&](size_t step, const StepGradients& found) {
          if (const Layer* layer = steps_[step].layer;
              layer && plan_[*layer].IsInteger()) {
            SeeActivations(step, found, rounded, seen);
          }
          return SeeWeights(step, found, seen);
        }));
    return seen;
  }

 private:
  absl::Status AddWeights(const Layer& layer, size_t place, Plan& alone) {
    LayerChoice choice = plan_[layer];
    const Step& step = steps_[place];
    const bool is_inner = !step.layer;
    if (!choice.IsQuantized() ||
        (choice.weights.empty() &&
         !(is_inner && layer.role == Role::kProduct))) {
      return absl::OkStatus();
    }
    total_.weights[layer.id()].limit =
        choice.weights.empty() ? 0 : choice.weights[0].Limit();
    Weighted& weighted = weighted_[place].emplace_back(&layer);
    if (!is_inner) {
      choice.precision = v1::PRECISION_WEIGHTS_ONLY;
      Grid& grid = choice.weights[0];
      grid.scales = grid.Unlevelled(choice.output_channel_factors).scales;
      if (layer.node->Is("Gather") && grid.axis && grid.block_size == 0) {
        return absl::OkStatus();
      }
      const auto linear = Linear::Match(steps_.network().index, *layer.node);
      if (linear && grid.block_size == 0 && !grid.IsFloat8() &&
          !layer.node->Is("ConvTranspose")) {
        for (int64_t o = 0; o < linear->outputs; ++o) {
          weighted.variances.push_back(
              std::pow(grid.scales[grid.axis ? o : 0], 2) / 12);
        }
        return absl::OkStatus();
      }
    }
    std::swap(alone[layer], choice);
    ASSIGN_OR_RETURN(Model model,
                     Realize(step.floats.model(), alone, /*simulated=*/true));
    std::swap(alone[layer], choice);
    weighted.piece = std::make_unique<Piece>(std::move(model));
    return absl::OkStatus();
  }

  void SeeActivations(size_t step, const StepGradients& found,
                      Frontier& rounded, Seen& seen) const {
    const Layer& layer = *steps_[step].layer;
    const LayerChoice& choice = plan_[layer];
    for (const std::string& output : choice.outputs) {
      const auto gradient = found.outputs.find(output);
      if (gradient == found.outputs.end() || !empty_.contains(output)) continue;
      See(output, found.values.at(output), gradient->second,
          choice.output_channel_factors, seen);
    }
    for (const std::string& input :
         std::set(choice.inputs.begin(), choice.inputs.end())) {
      const auto gradient = found.inputs.find(input);
      if (!empty_.contains(input)) continue;

      if (made_rounded_.contains(input)) continue;
      if (gradient != found.inputs.end()) {
        rounded[input] = SumOfGradients(rounded[input], gradient->second);
      }
      if (first_reader_.at(input) != step) continue;
      if (const auto all = rounded.extract(input)) {
        See(input, found.values.at(input), all.mapped(), {}, seen);
      }
    }
  }

  void See(const std::string& tensor, Value value, Value gradient,
           std::span<const float> factors, Seen& seen) const {
    if (value.tensor.type() != DType::kFloat32) return;
    std::vector<float> values;
    std::vector<float> gradients;
    if (!factors.empty()) {
      values = value.ChannelsLast().ToVector<float>();
      gradients = gradient.ChannelsLast().ToVector<float>();
      for (size_t i = 0; i < values.size(); ++i) {
        values[i] /= factors[i % factors.size()];
        gradients[i] *= factors[i % factors.size()];
      }
      value = {Tensor::Vector(values)};
      gradient = {Tensor::Vector(gradients)};
    }
    const Tensor laid_out = LaidOutLike(gradient, value);
    auto& [profile, dynamic] =
        seen.sites.try_emplace(tensor, empty_.at(tensor), 0).first->second;
    profile.Add(value.tensor.values<float>(), laid_out.values<float>());
    if (!made_rounded_.contains(tensor)) {
      const Extremes own = FindExtremes(value.tensor.values<float>());
      dynamic =
          std::pow((std::max(own.high, 0.0F) - std::min(own.low, 0.0F)) / 255,
                   2) /
          12 * SumOfSquares(laid_out.values<float>());
    }
  }

  absl::Status SeeWeights(size_t step, const StepGradients& found,
                          Seen& seen) const {
    if (found.outputs.empty()) return absl::OkStatus();
    for (const auto& [layer, variances, piece] : weighted_[step]) {
      const Node& node = *layer->node;
      double& noise = seen.weights[layer->id()];
      if (piece) {
        ASSIGN_OR_RETURN(noise, NoiseOf(*piece, found));
      } else if (found.of_node.tensor.size() == 0) {
        continue;
      } else if (node.Is("Gather")) {
        noise = NoiseOfLookup(found.values.at(layer->output()).Plain(),
                              found.of_node.Plain(),
                              plan_[*layer].weights[0].Limit());
      } else {
        const Linear linear = *Linear::Match(steps_.network().index, node);
        const Value& input = found.values.at(node.inputs[0]);
        const std::vector<float> gains =
            GainsOfWeights(linear, input, found.of_node);
        noise = std::inner_product(gains.begin(), gains.end(),
                                   variances.begin(), 0.0);
      }
    }
    return absl::OkStatus();
  }

  static absl::StatusOr<double> NoiseOf(const Piece& piece,
                                        const StepGradients& found) {
    Frontier values;
    for (const Port& input : piece.model().graph.inputs) {
      values[input.name] = found.values.at(input.name);
    }
    RETURN_IF_ERROR(piece.Run(values));
    double noise = 0;
    for (const Port& output : piece.model().graph.outputs) {
      const auto gradient = found.outputs.find(output.name);
      const Value& exact = found.values.at(output.name);
      if (gradient == found.outputs.end() ||
          exact.tensor.type() != DType::kFloat32 ||
          values.at(output.name).shape() != exact.shape()) {
        continue;
      }
      const Tensor rounded = LaidOutLike(values.at(output.name), exact);
      const Tensor weights = LaidOutLike(gradient->second, exact);
      for (int64_t i = 0; i < rounded.size(); ++i) {
        noise += std::pow(
            1.0 * weights.values<float>()[i] *
                (rounded.values<float>()[i] - exact.tensor.values<float>()[i]),
            2);
      }
    }
    return noise;
  }

  const Steps& steps_;
  const Plan& plan_;
  Sensitivity& total_;
  std::map<std::string, ErrorProfile> empty_;  // By site.
  absl::flat_hash_map<std::string, size_t> first_reader_;
  absl::flat_hash_set<std::string> made_rounded_;
  std::vector<std::vector<Weighted>> weighted_;  // By step.
};

}  // namespace

absl::StatusOr<Sensitivity> Sensitivity::Measure(
    const Steps& steps, const BackwardPass& pass, const Plan& plan,
    const StatisticsByTensor& statistics, const SampleSet& samples,
    const SampleRunner& runner) {
  Sensitivity total;
  Probe probe(steps, plan, total);
  RETURN_IF_ERROR(probe.Prepare(statistics));
  const auto share = [&](double noise) {
    return std::isfinite(noise) ? noise / samples.size() : 0;
  };
  RETURN_IF_ERROR(runner.MapReduce(
      samples, [&](const Sample& sample) { return probe.Run(pass, sample); },
      [&](const Seen& seen) {
        for (const auto& [tensor, site] : seen.sites) {
          site.first.AddTo(total.sites.at(tensor).profile);
          total.sites.at(tensor).dynamic_noise += share(site.second);
        }
        for (const auto& [id, noise] : seen.weights) {
          total.weights.at(id).noise += share(noise);
        }
      }));
  return total;
}

}  // namespace quantd
