#include "engine/metrics/class_axis.h"

#include <algorithm>

#include "engine/graph/graph_index.h"
#include "engine/graph/operators.h"

namespace quantd {
namespace {

constexpr int kMaxDistance = 32;

ClassAxis Trace(const GraphIndex& index, const std::string& value,
                int distance) {
  const Node* node = index.Producer(value);
  if (!node || distance == kMaxDistance) return {};
  if (node->Is("Softmax") || node->Is("LogSoftmax"))
    return {static_cast<int>(node->Get<int64_t>("axis", -1))};
  if (node->Is("Conv") || node->Is("ConvTranspose") ||
      node->IsRuntimeOperator("FusedConv"))
    return {1};
  if (IsMatrixProduct(*node) || node->IsRuntimeOperator("FusedMatMul")) {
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
  const bool is_kept = Has(*node, Trait::kKeepsClasses);
  if (!is_kept && !node->Is("Transpose") && !node->Is("Reshape")) return {};
  // A bias may come first.
  const ClassAxis before = Trace(
      index, node->Input(index.Producer(node->Input(0)) ? 0 : 1), distance + 1);
  if (is_kept || !before.hint) return before;
  if (node->Is("Reshape"))
    return before.hint == -1 && before.classes > 0 ? before : ClassAxis();
  const auto order = node->Get("perm", Shape());
  const auto moved = std::ranges::find(
      order,
      *before.hint < 0 ? *before.hint + std::ssize(order) : *before.hint);
  if (moved == order.end()) return {};
  return {static_cast<int>(moved - order.begin()), before.classes};
}

}  // namespace

std::optional<int> ClassAxis::In(const Shape& shape) const {
  const int rank = static_cast<int>(shape.size());
  if (hint && *hint < rank && *hint >= -rank) {
    const int axis = (*hint + rank) % rank;
    if (classes == 0 || shape[axis] == classes)
      return shape[axis] > 1 ? std::optional(axis) : std::nullopt;
  }
  std::optional<int> only;
  for (int axis = rank > 1 ? 1 : 0; axis < rank; ++axis) {
    if (shape[axis] < 2) continue;
    if (only) return std::nullopt;
    only = axis;
  }
  return only;
}

std::vector<ClassAxis> FindClassAxes(const Model& model) {
  const GraphIndex index(model);
  std::vector<ClassAxis> axes;
  axes.reserve(model.graph.outputs.size());
  for (const Port& output : model.graph.outputs)
    axes.push_back(Trace(index, output.name, 0));
  return axes;
}

}  // namespace quantd
