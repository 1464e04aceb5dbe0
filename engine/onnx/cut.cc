#include "engine/onnx/cut.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"
#include "engine/graph/extract.h"
#include "engine/graph/operators.h"
#include "engine/onnx/ports.h"

namespace quantd {
namespace {

using Names = absl::flat_hash_set<std::string>;

class Cutter {
 public:
  Cutter(const Model& model, int pieces,
         const std::function<int(const Node&)>& piece_of, Handover handover,
         absl::flat_hash_map<std::string, Port> ports)
      : model_(model),
        last_(pieces - 1),
        relayed_(handover == Handover::kRelayed),
        ports_(std::move(ports)) {
    // A declared shape may be stale, and an input is held to its shape.
    for (const Port& output : model.graph.outputs) {
      if (!ports_[output.name].type.shape) ports_[output.name] = output;
    }
    for (const Port& input : model.graph.inputs) {
      ports_[input.name] = input;
      AddVariable(input.name, kOutside);
    }
    for (const Node& node : model.graph.nodes) {
      if (node.subgraphs.empty() && !DrawsRandomNumbers(node) &&
          std::ranges::none_of(node.inputs, [&](const std::string& input) {
            return homes_.contains(input);
          })) {
        continue;
      }
      const int piece = piece_of(node);
      for (const std::string& output : node.outputs) AddVariable(output, piece);
    }
  }

  // Call it for the last piece first: each learns what the later ones need.
  absl::StatusOr<Model> Cut(int number) {
    Model piece{.graph = {.name = model_.graph.name},
                .opsets = model_.opsets,
                .metadata = model_.metadata};
    Names needed;
    for (const Port& output : model_.graph.outputs) {
      const auto home = homes_.find(output.name);
      const bool is_last =
          relayed_ || home == homes_.end() || home->second == kOutside;
      if (number != (is_last ? last_ : home->second)) continue;
      piece.graph.outputs.push_back(output);
      needed.insert(output.name);
    }
    for (const std::string& value : variables_) {
      const int home = homes_.at(value);
      if (wanted_.contains(value) &&
          (relayed_ ? home <= number : home == number) &&
          needed.insert(value).second) {
        ASSIGN_OR_RETURN(piece.graph.outputs.emplace_back(), Declare(value));
      }
    }
    CopyNodes(number, needed, piece);
    for (const std::string& value : variables_) {
      const int home = homes_.at(value);
      // An input that nothing reads is still part of the interface.
      const bool is_left_over = number == 0 && home == kOutside &&
                                (relayed_ || !wanted_.contains(value));
      if (is_left_over || (home < number && needed.contains(value))) {
        ASSIGN_OR_RETURN(piece.graph.inputs.emplace_back(), Declare(value));
        wanted_.insert(value);
      }
    }
    return piece;
  }

 private:
  static constexpr int kOutside = -1;  // The home of the model's inputs.

  void AddVariable(const std::string& value, int home) {
    if (value.empty()) return;
    homes_[value] = home;
    variables_.push_back(value);
  }

  void CopyNodes(int number, Names& needed, Model& piece) const {
    const auto is_needed_here = [&](const std::string& value) {
      const auto home = homes_.find(value);
      return needed.contains(value) &&
             (home == homes_.end() || home->second == number);
    };
    for (const Node& node : std::views::reverse(model_.graph.nodes)) {
      if (std::ranges::none_of(node.outputs, is_needed_here)) continue;
      piece.graph.nodes.push_front(node);
      for (std::string& value : ValuesReadBy(node)) {
        needed.insert(std::move(value));
      }
    }
    for (const auto& [name, tensor] : model_.constants) {
      if (needed.contains(name)) piece.constants[name] = tensor;
    }
  }

  absl::StatusOr<Port> Declare(const std::string& value) const {
    if (const auto port = ports_.find(value); port != ports_.end()) {
      return port->second;
    }
    // The model may have declared what ONNX cannot infer.
    const auto type = model_.types.find(value);
    if (type != model_.types.end() && type->second.element != DType::kUnknown) {
      return Port{value, {type->second.element}};
    }
    return Invalid("the type of '", value,
                   "', which crosses a cut, cannot be inferred");
  }

  const Model& model_;
  const int last_;
  const bool relayed_;
  absl::flat_hash_map<std::string, Port> ports_;
  std::vector<std::string> variables_;  // What is not constant, in order.
  absl::flat_hash_map<std::string, int>
      homes_;     // The piece that computes each.
  Names wanted_;  // By later pieces.
};

}  // namespace

absl::StatusOr<std::vector<Model>> CutModel(
    const Model& model, int pieces,
    const std::function<int(const Node&)>& piece_of, Handover handover) {
  ASSIGN_OR_RETURN(auto ports, InferPorts(model));
  Cutter cutter(model, pieces, piece_of, handover, std::move(ports));
  std::vector<Model> result(pieces);
  for (int number = pieces - 1; number >= 0; --number) {
    ASSIGN_OR_RETURN(result[number], cutter.Cut(number));
  }
  return result;
}

}  // namespace quantd
