#include "engine/tasks/layouts.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <queue>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "engine/graph/operators.h"

namespace quantd {
namespace {

// The layout that a node gives to its data or its result, if any.
std::string_view LayoutAt(const Node& node, const std::string& value,
                          size_t rank) {
  constexpr auto kByRank =
      std::to_array<std::string_view>({"", "", "NC", "NCW", "NCHW", "NCDHW"});
  const bool tells = Has(node, Trait::kChannelsFirst) ||
                     (rank == 2 && Has(node, Trait::kRowsOfFeatures) &&
                      node.Get<int64_t>("transA", 0) == 0);
  const bool is_data = value == node.Input(0) || value == node.outputs[0];
  return tells && is_data && rank < kByRank.size() ? kByRank[rank] : "";
}

// A value whose axis i is axis `axes[i]` of the port.
struct Relative {
  std::string value;
  Shape axes;
};

std::vector<Relative> Across(const GraphIndex& index, const Node& node,
                             const Relative& from) {
  const size_t rank = from.axes.size();
  if (node.Is("Transpose")) {
    Shape identity(rank);
    std::iota(identity.begin(), identity.end(), 0);
    const Shape order =
        node.Get("perm", Shape(identity.rbegin(), identity.rend()));
    if (!std::ranges::is_permutation(order, identity)) return {};
    const bool forward = from.value == node.inputs[0];
    Relative to{forward ? node.outputs[0] : node.inputs[0], Shape(rank)};
    for (size_t axis = 0; axis < rank; ++axis) {
      to.axes[forward ? axis : order[axis]] =
          from.axes[forward ? order[axis] : axis];
    }
    return {to};
  }
  std::vector<Relative> relatives;
  if (!Has(node, Trait::kKeepsAxes)) return relatives;
  for (const auto* values : {&node.outputs, &node.inputs}) {
    for (const std::string& value : *values) {
      if (!index.Constant(value) && index.RankOf(value) == rank) {
        relatives.push_back({value, from.axes});
      }
    }
  }
  return relatives;
}

}  // namespace

std::string LayoutOf(const GraphIndex& index, const Port& port) {
  const size_t rank = index.RankOf(port.name).value_or(
      port.type.shape ? port.type.shape->size() : 0);
  Relative start{port.name, Shape(rank)};
  std::iota(start.axes.begin(), start.axes.end(), 0);
  std::queue<Relative> pending({start});
  absl::flat_hash_set<const Node*> crossed;
  for (; !pending.empty(); pending.pop()) {
    const Relative& current = pending.front();
    std::vector<const Node*> nodes = index.Consumers(current.value);
    if (const Node* producer = index.Producer(current.value)) {
      nodes.insert(nodes.begin(), producer);
    }
    for (const Node* node : nodes) {
      if (!crossed.insert(node).second) continue;
      const std::string_view letters = LayoutAt(*node, current.value, rank);
      if (!letters.empty()) {
        std::string layout(letters);
        for (size_t i = 0; i < rank; ++i) layout[current.axes[i]] = letters[i];
        return layout;
      }
      for (Relative& next : Across(index, *node, current)) {
        pending.push(std::move(next));
      }
    }
  }
  return "";
}

}  // namespace quantd
