#include "engine/quantize/selection.h"

#include <fnmatch.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "engine/graph/match.h"
#include "engine/graph/operator_names.h"
#include "engine/invalid.h"
#include "engine/option_fields.h"
#include "engine/runtime/conv_geometry.h"

namespace quantd {
namespace {

using Names = absl::flat_hash_set<std::string>;

// Finds nodes by the user's names for them.
class NodeFinder {
 public:
  explicit NodeFinder(const Model& model) {
    ForEachNode(model.graph, [&](const Node& node) {
      for (const std::string& origin : node.origins) {
        nodes_[origin].push_back(&node);
      }
    });
  }

  // Adds the nodes that match, and those inside them. A node's own name is
  // never read as a glob.
  absl::Status Find(std::string_view option, const std::string& pattern,
                    Names& found) const {
    bool matched = false;
    const auto add = [&](const std::vector<const Node*>& nodes) {
      matched = true;
      for (const Node* node : nodes) {
        found.insert(node->name);
        for (const Graph& subgraph : node->subgraphs) {
          ForEachNode(subgraph,
                      [&](const Node& inner) { found.insert(inner.name); });
        }
      }
    };
    if (const auto named = nodes_.find(pattern); named != nodes_.end()) {
      add(named->second);
      return absl::OkStatus();
    }
    for (const auto& [name, nodes] : nodes_) {
      if (fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0) add(nodes);
    }
    return matched ? absl::OkStatus()
                   : Invalid("option ", option, " names '", pattern,
                             "', but the model has no such node");
  }

 private:
  absl::flat_hash_map<std::string, std::vector<const Node*>> nodes_;
};

bool Holds(const Layer& layer, const Names& nodes) {
  return std::ranges::any_of(layer.Nodes(), [&](const Node* node) {
    return std::ranges::any_of(node->origins, [&](const std::string& origin) {
      return nodes.contains(origin);
    });
  });
}

bool SetsActivations(const v1::Options& options) {
  return options.has_nbit_input() || options.has_dtype_input() ||
         options.has_symmetric() || options.has_calibrate_mode() ||
         options.has_global_scale() || options.has_percentile();
}

// Prepare turns some MatMul nodes into Gemm, so one name covers both.
bool NamesLayer(std::string_view name, const Node& node) {
  return IsMatrixProduct(node)
             ? NamesOperator(name, {"MatMul"}) || NamesOperator(name, {"Gemm"})
             : NamesOperator(name, node);
}

absl::Status CheckEnabledOperators(const v1::Options& options,
                                   const Model& model) {
  for (const std::string& name : options.debug_enabled_ops().values()) {
    bool known =
        std::ranges::any_of(QuantizableOperators(), [&](std::string_view op) {
          return NamesOperator(name, {std::string(op)});
        });
    ForEachNode(model.graph, [&](const Node& node) {
      known = known || NamesOperator(name, node);
    });
    if (!known) {
      return Invalid(
          "option debug_enabled_ops names '", name,
          "', which is no operator that is quantized or in the model");
    }
  }
  return absl::OkStatus();
}

// TVM's ways to leave layers out. It sees the layers in running order.
class Skipper {
 public:
  Skipper(const GraphIndex& index, const v1::Options& options)
      : index_(index), options_(options) {}

  // The reason to leave the next layer in float, or empty.
  std::string_view Next(const Layer& layer) {
    const Node& node = *layer.node;
    const bool listed =
        node.Is("Conv") && index_.RankOf(node.inputs[1]) == 4 &&
        std::ranges::count(options_.skip_conv_layers().values(), convs_++) > 0;
    if (listed) return "skip_conv_layers lists it";
    if (options_.skip_dense_layer() && IsMatrixProduct(node) &&
        (node.Is("Gemm") || index_.RankOf(node.inputs[1]) == 2) &&
        !layer.weights.empty()) {
      return "skip_dense_layer is set";
    }
    if (stopped_) return "stop_after_global_pool is set";
    if (options_.has_debug_enabled_ops() &&
        std::ranges::none_of(
            options_.debug_enabled_ops().values(),
            [&](const std::string& name) { return NamesLayer(name, node); })) {
      return "debug_enabled_ops does not list it";
    }
    NoteQuantized(layer);
    return "";
  }

  // The default, [0], also suits a model without convolutions.
  absl::Status Finish() const {
    for (const uint32_t index : options_.skip_conv_layers().values()) {
      if (index == 0 || index < convs_) continue;
      return Invalid("option skip_conv_layers lists ", index,
                     ", but the model has ", convs_,
                     " two-dimensional convolutions, counted from 0");
    }
    return absl::OkStatus();
  }

 private:
  void NoteQuantized(const Layer& layer) {
    const bool reads_integers = std::ranges::any_of(
        layer.node->inputs,
        [&](const std::string& input) { return integers_.contains(input); });
    if (reads_integers && layer.node->Is("GlobalAveragePool")) {
      stopped_ = options_.stop_after_global_pool();
    }
    const bool is_clamp = layer.node->Is("Relu") || layer.node->Is("Clip");
    if (layer.role == Role::kProduct ||
        (reads_integers && (layer.obstacle.empty() || is_clamp))) {
      integers_.insert(layer.output());
    }
  }

  const GraphIndex& index_;
  const v1::Options& options_;
  uint32_t convs_ = 0;
  Names integers_;
  bool stopped_ = false;
};

}  // namespace

absl::StatusOr<Selection> Selection::Match(const v1::Options& options,
                                           const Model& imported) {
  RETURN_IF_ERROR(CheckEnabledOperators(options, imported));
  const NodeFinder finder(imported);
  Selection selection;
  for (const std::string& pattern : options.exclude().values()) {
    RETURN_IF_ERROR(finder.Find("exclude", pattern, selection.excluded_));
  }
  for (const v1::Override& entry : options.overrides()) {
    Names& nodes =
        selection.overrides_.emplace_back(entry.options(), Names()).second;
    RETURN_IF_ERROR(finder.Find("overrides", entry.nodes(), nodes));
  }
  selection.options_ = options;
  selection.options_.clear_exclude();
  selection.options_.clear_overrides();
  ASSIGN_OR_RETURN(selection.scheme_, MakeScheme(options, RulesFor(options)));
  return selection;
}

absl::StatusOr<bool> Selection::SetScheme(Layer& layer) const {
  v1::Options merged;
  int priority = 0;
  for (size_t i = 0; i < overrides_.size(); ++i) {
    const auto& [options, nodes] = overrides_[i];
    if (!Holds(layer, nodes)) continue;
    merged.MergeFrom(options);
    if (SetsActivations(options)) priority = static_cast<int>(i) + 1;
  }
  layer.scheme = scheme_;
  if (merged.ByteSizeLong() == 0) return false;
  const bool names_precision = merged.has_precision();
  FillIn(options_, merged);
  ASSIGN_OR_RETURN(
      layer.scheme, MakeScheme(merged, RulesFor(options_)),
      _.SetPrepend() << "the overrides for " << Describe(*layer.node) << ": ");
  layer.scheme.priority = priority;
  return names_precision;
}

absl::StatusOr<Vetoes> Selection::Apply(const GraphIndex& index,
                                        std::span<Layer> layers) const {
  Vetoes vetoes;
  Skipper skipper(index, options_);
  for (Layer& layer : layers) {
    ASSIGN_OR_RETURN(const bool named, SetScheme(layer));
    const std::string_view skipped = skipper.Next(layer);
    const std::string& name = layer.node->name;
    const bool has_choice = layer.obstacle.empty() || !layer.weights.empty();
    if (Holds(layer, excluded_)) {
      vetoes[name] = {"it was excluded", /*spares_weights=*/true};
    } else if (!has_choice) {
      continue;
    } else if (!skipped.empty() && !named) {
      vetoes[name] = {std::string(skipped), /*spares_weights=*/true};
    } else if (layer.scheme.precision != v1::PRECISION_INTEGER) {
      vetoes[name] = {"the option precision says so",
                      layer.scheme.precision == v1::PRECISION_FLOAT};
    }
  }
  RETURN_IF_ERROR(skipper.Finish());
  const bool all_uint8 = std::ranges::all_of(layers, [](const Layer& layer) {
    return layer.scheme.input_type == v1::DATA_TYPE_UINT8;
  });
  for (const Layer& layer : layers) {
    if (layer.node->Is("DepthToSpace") && !all_uint8 &&
        RulesFor(options_).kernels == Kernels::kOnnxRuntime) {
      vetoes.try_emplace(layer.node->name,
                         "the runtime's kernel for it takes uint8 alone");
    }
    if ((layer.node->Is("AveragePool") || layer.node->Is("MaxPool")) &&
        HasDisputedPadding(*layer.node,
                           layer.node->Get("kernel_shape", Shape()))) {
      vetoes.try_emplace(layer.node->name,
                         "integer kernels would start its windows elsewhere");
    }
  }
  return vetoes;
}

}  // namespace quantd
