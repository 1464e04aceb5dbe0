#include "engine/config/selection.h"

#include <fnmatch.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"
#include "engine/config/option_fields.h"
#include "engine/graph/operator_names.h"
#include "engine/targets/target.h"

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

bool Holds(std::span<const Node* const> layer, const Names& nodes) {
  return std::ranges::any_of(layer, [&](const Node* node) {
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
  ASSIGN_OR_RETURN(selection.scheme_, MakeScheme(options));
  return selection;
}

absl::StatusOr<Selection::Request> Selection::For(
    std::span<const Node* const> layer) const {
  v1::Options merged;
  int priority = 0;
  for (size_t i = 0; i < overrides_.size(); ++i) {
    const auto& [options, nodes] = overrides_[i];
    if (!Holds(layer, nodes)) continue;
    merged.MergeFrom(options);
    if (SetsActivations(options)) priority = static_cast<int>(i) + 1;
  }
  Request request{scheme_, Holds(layer, excluded_), merged.has_precision()};
  if (merged.ByteSizeLong() == 0) return request;
  FillIn(options_, merged);
  ASSIGN_OR_RETURN(request.scheme, MakeScheme(merged),
                   _.SetPrepend()
                       << "the overrides for " << Describe(*layer[0]) << ": ");
  request.scheme.priority = priority;
  return request;
}

}  // namespace quantd
