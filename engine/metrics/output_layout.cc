#include "engine/metrics/output_layout.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/graph_index.h"
#include "engine/graph/operators.h"

namespace quantd {
namespace {

constexpr int kMaxDistance = 16;
// More are the steps of a sequence, and alike.
constexpr size_t kMaxParts = 16;

Shape ShapeOf(const GraphIndex& index, const std::string& value) {
  return index.TypeOf(value).shape.value_or(Shape());
}

// Negative if it is not known. The axis counts from the end.
int64_t SizeAlong(const GraphIndex& index, const std::string& value, int axis) {
  const Shape shape = ShapeOf(index, value);
  return std::ssize(shape) + axis < 0 ? -1 : shape[shape.size() + axis];
}

// Counted from the end. 0 if the rank is not known.
int AxisOf(const GraphIndex& index, const Node& node) {
  const auto axis = static_cast<int>(node.Get<int64_t>("axis", 0));
  return axis < 0 ? axis : axis - index.RankOf(node.inputs[0]).value_or(axis);
}

Parts TraceParts(const GraphIndex& index, const std::string& value,
                 int distance);

Parts PartsOfConcat(const GraphIndex& index, const Node& node, int distance) {
  Parts parts{AxisOf(index, node)};
  if (parts.axis == 0 || node.inputs.size() > kMaxParts) return {};
  for (const std::string& input : node.inputs) {
    // A detector joins boxes and scores at each scale, and then the scales.
    const Parts inner = TraceParts(index, input, distance + (kMaxDistance / 4));
    if (!inner.sizes.empty() && inner.axis != parts.axis) return inner;
    const Shape sizes = inner.sizes.empty()
                            ? Shape{SizeAlong(index, input, parts.axis)}
                            : inner.sizes;
    parts.sizes.insert(parts.sizes.end(), sizes.begin(), sizes.end());
  }
  const auto unknown =
      std::ranges::count_if(parts.sizes, [](int64_t size) { return size < 0; });
  return unknown > 1 || parts.sizes.size() < 2 || parts.sizes.size() > kMaxParts
             ? Parts()
             : parts;
}

Parts TraceParts(const GraphIndex& index, const std::string& value,
                 int distance) {
  const Node* node = index.Producer(value);
  if (!node || distance >= kMaxDistance) return {};
  if (node->Is("Concat")) return PartsOfConcat(index, *node, distance);
  static const auto& keeping = *new OperatorSet(
      "Cast Clip DequantizeLinear Gather Identity QuantizeLinear Reshape Slice "
      "Squeeze Transpose Unsqueeze");
  if (!keeping.Has(*node)) return {};
  const std::string& input = node->inputs[0];
  Parts parts = TraceParts(index, input, distance + 1);
  if (const Shape axes = AxesBefore(index, *node); !axes.empty()) {
    const auto moved = std::ranges::find(
        axes, parts.axis + index.RankOf(input).value_or(axes.size()));
    if (moved == axes.end()) return {};
    parts.axis = static_cast<int>(moved - axes.end());
  } else if (node->Is("Gather") && AxisOf(index, *node) >= parts.axis) {
    return {};
  } else if (node->Is("Reshape")) {
    // Only the axes before or after it may have been merged or cut.
    const int64_t size = SizeAlong(index, input, parts.axis);
    const int moved = parts.axis + index.RankOf(input).value_or(0) -
                      index.RankOf(value).value_or(0);
    if (size < 0) return {};
    if (SizeAlong(index, value, parts.axis) == size) return parts;
    if (moved >= 0 || SizeAlong(index, value, moved) != size) return {};
    parts.axis = moved;
  }
  return parts;
}

// The values that come from a selection with no product on the way.
absl::flat_hash_set<std::string> OrderedValues(const Graph& graph) {
  const OperatorSet selecting("Compress NonMaxSuppression NonZero TopK Unique");
  absl::flat_hash_set<std::string> ordered;
  for (const Node& node : graph.nodes) {
    bool is_ordered = selecting.Has(node);
    for (const Graph& subgraph : node.subgraphs) {
      ForEachNode(subgraph, [&](const Node& inner) {
        is_ordered |= selecting.Has(inner);
      });
    }
    for (const std::string& input : node.inputs) {
      is_ordered |= ordered.contains(input) && !Has(node, Trait::kProduct) &&
                    !node.op.starts_with("Scatter") && !node.Is("Shape");
    }
    if (is_ordered) ordered.insert(node.outputs.begin(), node.outputs.end());
  }
  ordered.erase("");
  return ordered;
}

bool NamesState(std::string_view name) {
  return Mentions(name, {"cache", "past", "present", "state"}) &&
         !Mentions(name, {"hidden_state", "represent"});
}

bool IsState(const GraphIndex& index, const Port& output) {
  const std::span<const Port> inputs = index.model().graph.inputs;
  // The first input is the data.
  const auto is_fed_back = [&](const std::string& value) {
    return inputs.size() > 1 &&
           std::ranges::count(inputs.subspan(1), value, &Port::name) > 0;
  };
  if (const Node* node = index.Producer(output.name)) {
    if (node->Is("Concat") && is_fed_back(node->inputs[0]) &&
        SizeAlong(index, node->inputs[0], std::min(-1, AxisOf(index, *node))) <
            0) {
      return true;
    }
    if ((node->Is("LSTM") || node->Is("GRU") || node->Is("RNN")) &&
        node->outputs[0] != output.name && is_fed_back(node->Input(5))) {
      return true;
    }
  }
  return NamesState(output.name) &&
         (output.name.starts_with("present") ||
          std::ranges::any_of(inputs, [&](const Port& input) {
            return is_fed_back(input.name) && NamesState(input.name);
          }));
}

}  // namespace

std::vector<int64_t> Parts::EdgesIn(const Shape& shape) const {
  if (sizes.empty() || std::ssize(shape) + axis < 0) return {};
  const int64_t length = shape[shape.size() + axis];
  int64_t rest = length;
  for (const int64_t size : sizes) rest -= std::max<int64_t>(size, 0);
  std::vector<int64_t> edges = {0};
  for (const int64_t size : sizes) {
    edges.push_back(edges.back() + (size < 0 ? rest : size));
  }
  return rest >= 0 && edges.back() == length ? edges : std::vector<int64_t>();
}

Tensor Parts::Cut(const Tensor& tensor, int64_t first, int64_t end) const {
  const AxisView view(tensor.shape(), tensor.rank() + axis);
  const int64_t size = view.inner * BitWidth(tensor.type()) / 8;
  std::string bytes;
  for (int64_t outer = 0; outer < view.outer; ++outer) {
    bytes += tensor.bytes().substr(((outer * view.length) + first) * size,
                                   (end - first) * size);
  }
  return {tensor.type(),
          {view.outer, end - first, view.inner},
          SharedBytes(std::move(bytes))};
}

std::string Parts::NameOf(size_t part, int rank) const {
  // Past a part of no fixed size, it counts from the end, as Python does.
  const auto edge = [&](size_t parts) {
    const auto before = std::span(sizes).first(parts);
    const auto after = std::span(sizes).subspan(parts);
    if (std::ranges::all_of(before, [](int64_t size) { return size >= 0; })) {
      return absl::StrCat(std::reduce(before.begin(), before.end()));
    }
    return after.empty()
               ? ""
               : absl::StrCat(-std::reduce(after.begin(), after.end()));
  };
  return absl::StrCat(edge(part), ":", edge(part + 1), " of axis ",
                      rank + axis);
}

std::vector<OutputLayout> FindOutputLayouts(const Model& model) {
  const GraphIndex index(model);
  const auto ordered = OrderedValues(model.graph);
  std::vector<OutputLayout> layouts;
  for (const Port& output : model.graph.outputs) {
    const Shape shape = output.type.shape.value_or(Shape());
    // A matrix with a fixed width has features, which only chance makes as many
    // as the positions.
    layouts.push_back(
        {output.name, FindClassAxis(index, output.name),
         TraceParts(index, output.name, 0), ordered.contains(output.name),
         IsState(index, output),
         shape.size() > 2 || (shape.size() == 2 && shape[1] < 0)});
  }
  if (std::ranges::all_of(layouts, &OutputLayout::is_state)) {
    for (OutputLayout& layout : layouts) layout.is_state = false;
  }
  return layouts;
}

std::optional<MaskInput> FindMaskInput(const Model& model) {
  const std::vector<Port>& inputs = model.graph.inputs;
  // A padding mask marks the opposite positions.
  const auto is_mask = [](const Port& input) {
    return Mentions(input.name, {"mask"}) && !Mentions(input.name, {"pad"}) &&
           (!input.type.shape || input.type.shape->size() == 2);
  };
  // A decoder's outputs go with its own mask, and not with its encoder's.
  for (const bool of_decoder : {true, false}) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (is_mask(inputs[i]) && !Mentions(inputs[i].name, {"encoder"}) &&
          Mentions(inputs[i].name, {"decoder"}) == of_decoder) {
        return MaskInput{i, Mentions(inputs[i].name, {"attention"})};
      }
    }
    if (std::ranges::any_of(inputs, [](const Port& input) {
          return Mentions(input.name, {"decoder"});
        })) {
      break;
    }
  }
  return std::nullopt;
}

bool Mentions(std::string_view name,
              std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) {
    return absl::StrContainsIgnoreCase(name, word);
  });
}

}  // namespace quantd
