#include <algorithm>
#include <list>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"
#include "engine/encoding/encoding.h"
#include "engine/graph/cast_node.h"
#include "engine/lower/integer/integer_format.h"
#include "engine/lower/integer/operators.h"

namespace quantd {
namespace {

// The values that are on their grids, in a graph and those around it.
using Scope = absl::flat_hash_map<std::string, Integers>;

Arithmetic ArithmeticOf(const v1::Options& options) {
  const int bits =
      static_cast<int>(std::clamp(options.nbit_activation(), 3U, 32U));
  return {{.ties_away_from_zero = options.rounding() == v1::ROUNDING_TONEAREST,
           .round_for_shift =
               !options.has_round_for_shift() || options.round_for_shift()},
          static_cast<DType>(options.dtype_activation()),
          std::min(kMaxRescaled, (int64_t{1} << (bits - 1)) - 1)};
}

// A plan may have been edited.
absl::Status CheckGrid(const Grid& grid) {
  if (grid.zero_point == 0 && grid.min == -grid.max && grid.max > 0 &&
      grid.max <= INT16_MAX && IsSigned(grid.type)) {
    return absl::OkStatus();
  }
  return Invalid("the grid of '", grid.name,
                 "' should be signed and symmetric, of at most 16 bits");
}

class IntegerRealizer {
 public:
  IntegerRealizer(const Model& prepared, const Plan& plan, Model& realized)
      : index_(prepared),
        plan_(plan),
        arithmetic_(ArithmeticOf(plan.options)),
        emitter_(realized) {
    for (Layer& layer : FindLayers(index_, plan.target())) {
      if (!plan[layer].IsInteger()) continue;
      tails_.insert({layer.bias_add, layer.activation});
      const Node* node = layer.node;
      layers_.emplace(node, std::move(layer));
    }
  }

  absl::StatusOr<std::list<Node>> Rewrite(const Graph& graph, Scope scope) {
    std::list<Node> nodes;
    for (const Node& node : graph.nodes) {
      if (const auto layer = layers_.find(&node); layer != layers_.end()) {
        std::list<Node> emitted;
        emitter_.Begin(node, emitted);
        RETURN_IF_ERROR(Lower(layer->second, scope, emitted)).SetPrepend()
            << Describe(node) << ": ";
        nodes.splice(nodes.end(), emitted);
      } else if (!tails_.contains(&node)) {
        Node& copy = nodes.emplace_back(node);
        // Asking for a shape is no reason to compute the floats.
        if ((node.Is("Shape") || node.Is("Size")) &&
            scope.contains(node.inputs[0])) {
          copy.inputs[0] = scope.at(node.inputs[0]).name;
        }
        for (size_t i = 0; i < node.subgraphs.size(); ++i) {
          ASSIGN_OR_RETURN(copy.subgraphs[i].nodes,
                           Rewrite(node.subgraphs[i], scope));
        }
      }
    }
    return nodes;
  }

 private:
  // Null unless the layer rounds that output.
  const Grid* GridOfOutput(const Layer& layer, const std::string& value) const {
    return std::ranges::count(plan_[layer].outputs, value) > 0
               ? &plan_.activations.at(value)
               : nullptr;
  }

  std::string Float(float number) {
    return emitter_.Constant(Tensor::Scalar(number), "float32");
  }

  std::string Convert(std::string_view note, Node node) {
    node.outputs = {""};
    node.note = note;
    return emitter_.Emit(std::move(node)).outputs[0];
  }

  Integers Quantize(std::string value, const Grid& grid) {
    const DType type = grid.type;
    const auto limit = static_cast<float>(grid.max);
    value = Convert(kQuantizeNote, {"Mul", {value, Float(1 / grid.scales[0])}});
    value = Convert(kQuantizeNote, {"Round", {value}});
    value =
        Convert(kQuantizeNote, {"Clip", {value, Float(-limit), Float(limit)}});
    return {Convert(kQuantizeNote, CastNode(type, {value})),
            type,
            Interval::Within(grid.max),
            {grid.scales[0]}};
  }

  void Dequantize(const Integers& x, const std::string& value) {
    const std::string floats =
        Convert(kDequantizeNote, CastNode(DType::kFloat32, {x.name}));
    const std::string scales =
        emitter_.Constant(Tensor::Of(x.channels, x.scales), value + "_scale");
    emitter_
        .Emit({.op = "Mul",
               .inputs = {floats, scales},
               .outputs = {""},
               .note = std::string(kDequantizeNote)})
        .outputs = {value};
  }

  absl::Status CheckGrids(const LayerChoice& choice) const {
    if (!choice.output_channel_factors.empty()) {
      return Invalid("the integer format takes no output_channel_factors");
    }
    for (const Grid& grid : choice.weights) {
      RETURN_IF_ERROR(CheckGrid(grid));
    }
    for (const auto* values : {&choice.inputs, &choice.outputs}) {
      for (const std::string& value : *values) {
        RETURN_IF_ERROR(CheckGrid(plan_.activations.at(value)));
      }
    }
    return absl::OkStatus();
  }

  // `emitted` is where the emitter writes.
  absl::Status Lower(const Layer& layer, Scope& scope,
                     std::list<Node>& emitted) {
    const Node& node = *layer.node;
    RETURN_IF_ERROR(CheckGrids(plan_[layer]));
    IntegerLayer operands{
        layer, plan_[layer], {}, GridOfOutput(layer, layer.output())};
    operands.inputs.resize(node.inputs.size());
    for (const int position : layer.activations) {
      const std::string& value = node.inputs[position];
      if (!scope.contains(value)) {
        scope[value] = Quantize(value, plan_.activations.at(value));
      }
      operands.inputs[position] = scope[value];
    }
    ASSIGN_OR_RETURN(
        std::vector<Integers> results,
        ComputeInIntegers(emitter_, index_, arithmetic_, operands));

    for (size_t i = 0; i < results.size(); ++i) {
      const std::string& value = layer.last().outputs[i];
      if (value.empty()) continue;
      Integers& result = results[i];
      if (layer.activation) {
        result = ClampTo(emitter_, std::move(result),
                         MatchClamp(index_, *layer.activation).value());
      }
      if (const Grid* grid = GridOfOutput(layer, value)) {
        ASSIGN_OR_RETURN(
            result, Rescale(emitter_, result, grid->scales[0],
                            Interval::Within(grid->max), arithmetic_.rounding));
        result = emitter_.Cast(result, grid->type);
        scope[value] = result;
      }
      Dequantize(result, value);
    }
    NameMainNode(node, emitted);
    return absl::OkStatus();
  }

  // The user's name goes to the node that does the work, or else to the last.
  static void NameMainNode(const Node& node, std::list<Node>& emitted) {
    const auto main = std::ranges::find_if(emitted, [&](const Node& candidate) {
      return candidate.note.empty() &&
             (candidate.op == node.op || candidate.op.ends_with("Integer"));
    });
    if (main != emitted.end()) {
      main->name = node.name;
    } else {
      emitted.back().name = node.name;
    }
  }

  const GraphIndex index_;
  const Plan& plan_;
  const Arithmetic arithmetic_;
  Emitter emitter_;
  absl::flat_hash_map<const Node*, Layer> layers_;  // The integer ones.
  absl::flat_hash_set<const Node*> tails_;          // Their other nodes.
};

}  // namespace

absl::StatusOr<Model> RealizeInteger(const Model& model, const Plan& plan) {
  Model realized = model;
  ASSIGN_OR_RETURN(
      realized.graph.nodes,
      IntegerRealizer(model, plan, realized).Rewrite(model.graph, {}));
  return realized;
}

}  // namespace quantd
