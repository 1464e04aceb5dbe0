#include "engine/metrics/class_axis.h"

#include <algorithm>

#include "engine/graph/graph_index.h"
#include "engine/graph/operators.h"

namespace quantd {
namespace {

constexpr int kMaxStepsToAxis = 32;

// An axis of a value, with its size if that is known.
ClassAxis AxisOf(const GraphIndex& index, const std::string& value, int axis) {
  const Shape shape = index.TypeOf(value).shape.value_or(Shape());
  const int rank = static_cast<int>(shape.size());
  if (axis < -rank || axis >= rank) return {axis};
  axis = (axis + rank) % rank;
  return {axis - rank, std::max<int64_t>(0, shape[axis])};
}

ClassAxis Trace(const GraphIndex& index, const std::string& value,
                int distance) {
  const Node* node = index.Producer(value);
  if (!node || distance == kMaxStepsToAxis) return {};
  if (node->Is("Softmax") || node->Is("LogSoftmax")) {
    return AxisOf(index, value,
                  static_cast<int>(node->Get<int64_t>("axis", -1)));
  }
  if (node->Is("Conv") || node->Is("ConvTranspose") ||
      node->IsRuntimeOperator("FusedConv")) {
    return {1};
  }
  if (IsMatrixProduct(*node) || node->IsRuntimeOperator("FusedMatMul")) {
    if (index.Constant(node->inputs[0])) return {-2};
    const Shape weights = index.TypeOf(node->inputs[1]).shape.value_or(Shape());
    if (weights.size() != 2) return {-1};
    return {-1, std::max<int64_t>(
                    0, weights[node->Get<int64_t>("transB", 0) != 0 ? 0 : 1])};
  }
  if (node->Is("If")) {
    const auto place =
        std::ranges::find(node->outputs, value) - node->outputs.begin();
    return Trace(index, node->subgraphs[0].outputs[place].name, distance + 1);
  }
  const bool is_kept = Has(*node, Trait::kKeepsClasses) || node->Is("Where");
  if (!is_kept && !node->Is("Transpose") && !node->Is("Reshape") &&
      !node->Is("Squeeze") && !node->Is("Unsqueeze")) {
    return {};
  }
  // A bias may come first, or what a mask fills in.
  const size_t first = node->Is("Where") ? 1 : 0;
  const std::string& input =
      node->Input(index.Producer(node->Input(first)) ? first : first + 1);
  const ClassAxis before = Trace(index, input, distance + 1);
  if (is_kept || !before.hint) return before;
  if (node->Is("Reshape")) {
    const ClassAxis last =
        before.classes > 0 ? before : AxisOf(index, input, *before.hint);
    return last.hint == -1 && last.classes > 0 ? last : ClassAxis();
  }
  const Shape axes = AxesBefore(index, *node);
  const int rank = index.RankOf(input).value_or(static_cast<int>(axes.size()));
  const auto moved = std::ranges::find(
      axes, *before.hint < 0 ? *before.hint + rank : *before.hint);
  if (moved == axes.end()) return {};
  return {static_cast<int>(moved - axes.end()), before.classes};
}

}  // namespace

std::optional<int> ClassAxis::In(const Shape& shape) const {
  const int rank = static_cast<int>(shape.size());
  if (hint && *hint < rank && *hint >= -rank) {
    const int axis = (*hint + rank) % rank;
    if (classes == 0 || shape[axis] == classes) {
      return shape[axis] > 1 ? std::optional(axis) : std::nullopt;
    }
  }
  std::optional<int> only;
  for (int axis = rank > 1 ? 1 : 0; axis < rank; ++axis) {
    if (shape[axis] < 2) continue;
    if (only) return std::nullopt;
    only = axis;
  }
  return only;
}

ClassAxis FindClassAxis(const GraphIndex& index, const std::string& value) {
  return Trace(index, value, 0);
}

Shape AxesBefore(const GraphIndex& index, const Node& node) {
  if (node.Is("Transpose")) return node.Get("perm", Shape());
  const Tensor* listed = index.Constant(node.Input(1), DType::kInt64);
  const auto rank =
      index.RankOf(node.Is("Squeeze") ? node.inputs[0] : node.outputs[0]);
  Shape axes;
  for (int64_t axis = 0, next = 0; listed && axis < rank; ++axis) {
    const bool is_unit = std::ranges::any_of(
        listed->values<int64_t>(),
        [&](int64_t unit) { return (unit + *rank) % *rank == axis; });
    if (node.Is("Unsqueeze")) axes.push_back(is_unit ? -1 : next++);
    if (node.Is("Squeeze") && !is_unit) axes.push_back(axis);
  }
  return axes;
}

}  // namespace quantd
