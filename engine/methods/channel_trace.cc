#include "engine/methods/channel_trace.h"

#include <algorithm>
#include <optional>

#include "absl/status/status_macros.h"
#include "engine/base/disjoint_sets.h"
#include "engine/graph/linear.h"

namespace quantd {
namespace {

// Factor numbers travel as floats.
constexpr int kMaxFactors = 1 << 24;

Tensor Expanded(const ChannelMap& map, const Shape& shape) {
  Tensor numbers = Tensor::Allocate(DType::kFloat32, shape);
  const AxisView view(shape, map.axis);
  float* target = numbers.mutable_values<float>().data();
  for (int64_t outer = 0; outer < view.outer; ++outer) {
    for (const int factor : map.factors) {
      target = std::fill_n(target, view.inner, static_cast<float>(factor));
    }
  }
  return numbers;
}

// The same numbers as a map, if they vary along one axis alone.
std::optional<ChannelMap> Compressed(const Tensor& numbers) {
  for (int step = 1; step <= numbers.rank() && numbers.size() > 0; ++step) {
    ChannelMap map{step % numbers.rank()};
    const AxisView view(numbers.shape(), map.axis);
    for (int64_t i = 0; i < view.length; ++i) {
      map.factors.push_back(
          static_cast<int>(numbers.values<float>()[i * view.inner]));
    }
    if (Expanded(map, numbers.shape()).bytes() == numbers.bytes()) return map;
  }
  return std::nullopt;
}

class Tracer {
 public:
  explicit Tracer(const Network& network)
      : network_(network), index_(network.index) {}

  absl::Status Follow(const Step& step, const Frontier& values) {
    const Node& node = step.node;
    if (node.Is("Shape") || node.Is("Size")) return absl::OkStatus();
    const Layer* layer = step.layer;
    bool passed = false;
    if (layer && !layer->prequantized && !IsLeftAlone(*layer) &&
        !layer->output().empty()) {
      if (Has(node, Trait::kMovesElements) || node.Is("Concat")) {
        ASSIGN_OR_RETURN(passed, Move(step, *layer, values));
      }
      passed = passed || Transform(*layer, values) || Keep(*layer, values);
    }
    if (!passed) {
      for (const Port& input : step.floats.model().graph.inputs) {
        Fix(input.name);
      }
    }
    for (const std::string& value : step.expiring) scattered_.erase(value);
    return absl::OkStatus();
  }

  ChannelTrace Finish() {
    for (const Port& output : network_.model().graph.outputs) Fix(output.name);
    trace_.factor_count = factors_.size();
    for (auto& [name, map] : trace_.tensors) {
      for (int& factor : map.factors) factor = factors_.Find(factor);
    }
    std::erase_if(trace_.tensors, [](const auto& entry) {
      return std::ranges::max(entry.second.factors) == ChannelMap::kFixed;
    });
    return std::move(trace_);
  }

 private:
  // The weights of a layer that the user keeps in float stay as they are.
  bool IsLeftAlone(const Layer& layer) const {
    const auto veto = network_.requested.find(layer.id());
    return !layer.weights.empty() && veto != network_.requested.end() &&
           veto->second.rung == Rung::kFloat;
  }

  const ChannelMap* MapOf(const std::string& value) const {
    const auto found = trace_.tensors.find(value);
    return found == trace_.tensors.end() ? nullptr : &found->second;
  }

  void Fix(const std::string& value) {
    if (const ChannelMap* map = MapOf(value)) {
      for (const int factor : map->factors) {
        factors_.Join(ChannelMap::kFixed, factor);
      }
    } else if (const auto found = scattered_.find(value);
               found != scattered_.end()) {
      for (const float factor : found->second.values<float>()) {
        factors_.Join(ChannelMap::kFixed, static_cast<int>(factor));
      }
    }
  }

  // Gives `output` the map, if `function` of a scaled value is the scaled
  // result. For a Clip that holds while the value stays within its bounds.
  void Through(const Node* function, const std::string& output,
               const ChannelMap& map) {
    trace_.tensors[output] = map;
    if (!function || function->Is("Relu") || function->Is("LeakyRelu")) return;
    const std::optional<Bounds> clamp = MatchClamp(index_, *function);
    if (!clamp || clamp->low > 0 || clamp->high <= 0) return Fix(output);
    trace_.clipped.emplace_back(output, clamp->low < 0
                                            ? std::min(-clamp->low, clamp->high)
                                            : clamp->high);
  }

  // Layers with constants that can take factors.
  bool Transform(const Layer& layer, const Frontier& values) {
    const Node& node = *layer.node;
    const Shape shape = values.at(layer.output()).shape();
    const int rank = static_cast<int>(shape.size());
    const std::optional<Linear> linear = Linear::Match(index_, node);
    if (linear ? layer.shares_weights : !node.Is("LayerNormalization")) {
      return false;
    }
    const ChannelMap* read = MapOf(node.inputs[0]);
    if (linear && read && read->axis == linear->ChannelAxis(rank)) {
      trace_.readers.push_back(&layer);
    } else {
      Fix(node.inputs[0]);
    }
    ChannelMap made{linear ? linear->ChannelAxis(rank) : rank - 1};
    bool scalable = rank > 0 && shape[made.axis] > 0 &&
                    factors_.size() + shape[made.axis] < kMaxFactors;
    for (size_t i = linear ? 2 : 1; i < node.inputs.size(); ++i) {
      const Tensor* vector = index_.Constant(node.inputs[i], DType::kFloat32);
      scalable =
          scalable && (node.inputs[i].empty() ||
                       (vector && vector->shape() == Shape{shape[made.axis]}));
      Fix(node.inputs[i]);
    }
    if (!scalable) return true;
    made.factors.resize(shape[made.axis]);
    for (int& factor : made.factors) factor = factors_.Add();
    trace_.makers.push_back(&layer);
    Through(layer.activation, layer.output(), made);
    return true;
  }

  // Layers that treat each channel for itself.
  bool Keep(const Layer& layer, const Frontier& values) {
    const Node& node = *layer.node;
    const Shape shape = values.at(layer.output()).shape();
    // The map of an input that has the output's channels on the same axis.
    const auto aligned = [&](const std::string& input) -> const ChannelMap* {
      const ChannelMap* map = MapOf(input);
      return map && values.at(input).tensor.rank() == std::ssize(shape) &&
                     shape[map->axis] == std::ssize(map->factors)
                 ? map
                 : nullptr;
    };
    const ChannelMap* first = aligned(node.Input(0));
    const ChannelMap* second = aligned(node.Input(1));
    if (node.Is("Relu") || node.Is("LeakyRelu") || node.Is("Clip")) {
      if (first) Through(&node, layer.output(), *first);
      return first != nullptr;
    }
    if (node.Is("Add") && first && second && first->axis == second->axis) {
      for (size_t i = 0; i < first->factors.size(); ++i) {
        factors_.Join(first->factors[i], second->factors[i]);
      }
    } else if (node.Is("Mul") && (first || second)) {
      // One operand is a gate, and the factors pass with the other.
      Fix(node.inputs[first ? 1 : 0]);
      if (!first) first = second;
    } else if (!IsSpatial(node) || !first || first->axis != 1) {
      return false;
    }
    Through(layer.activation, layer.output(), *first);
    return true;
  }

  static bool IsSpatial(const Node& node) {
    return node.Is("MaxPool") || node.Is("AveragePool") ||
           node.Is("GlobalAveragePool") || node.Is("GlobalMaxPool") ||
           node.Is("ReduceMean") ||
           (node.Is("Resize") && node.Get("extrapolation_value", 0.0F) == 0) ||
           (node.Is("Pad") && node.Input(2).empty());
  }

  bool PicksAtRunTime(const Node& node) const {
    return (node.Is("Gather") || node.Is("Slice") || node.Is("Split")) &&
           std::ranges::any_of(std::span(node.inputs).subspan(1),
                               [&](const std::string& input) {
                                 return !input.empty() &&
                                        !index_.Constant(input);
                               });
  }

  // Layers that move elements. Where they go must not depend on the data.
  absl::StatusOr<bool> Move(const Step& step, const Layer& layer,
                            const Frontier& values) {
    const Node& node = *layer.node;
    if (IsSpatial(node) || node.Is("Resize") ||
        (layer.activation && !layer.activation->Is("Relu")) ||
        PicksAtRunTime(node)) {
      return false;
    }
    Frontier numbers;
    for (const Port& input : step.floats.model().graph.inputs) {
      numbers[input.name] = values.at(input.name);
    }
    bool has_factors = false;
    for (size_t i = 0; i < (node.Is("Concat") ? node.inputs.size() : 1); ++i) {
      const std::string& input = node.inputs[i];
      // An empty input says nothing of what it holds in other samples.
      if (index_.Constant(input) || values.at(input).tensor.size() == 0 ||
          values.at(input).tensor.type() != DType::kFloat32) {
        return false;
      }
      const Shape shape = values.at(input).shape();
      const ChannelMap* map = MapOf(input);
      const auto scattered = scattered_.find(input);
      has_factors |= map || scattered != scattered_.end();
      if (scattered != scattered_.end()) {
        numbers[input] = {scattered->second};
      } else {
        numbers[input] = {
            map ? Expanded(*map, shape)
                : Expanded({0, {ChannelMap::kFixed}}, {1, ElementCount(shape)})
                      .Reshaped(shape)};
      }
    }
    if (!has_factors) return true;
    RETURN_IF_ERROR(step.floats.Run(numbers));
    for (const Port& output : step.floats.model().graph.outputs) {
      const Tensor moved = numbers.at(output.name).Plain();
      if (std::optional<ChannelMap> map = Compressed(moved)) {
        trace_.tensors[output.name] = *std::move(map);
      } else {
        scattered_[output.name] = moved;
      }
    }
    return true;
  }

  const Network& network_;
  const GraphIndex& index_;
  ChannelTrace trace_;
  DisjointSets factors_{1};
  // The factor of every element, where no one axis tells it.
  absl::flat_hash_map<std::string, Tensor> scattered_;
};

}  // namespace

absl::StatusOr<ChannelTrace> TraceChannels(const Steps& steps,
                                           const Sample& sample) {
  Tracer tracer(steps.network());
  Frontier frontier = steps.Start(sample);
  RETURN_IF_ERROR(
      steps.Finish(0, frontier, [&](size_t step, const Frontier& values) {
        return tracer.Follow(steps[step], values);
      }));
  return tracer.Finish();
}

}  // namespace quantd
