#include <algorithm>
#include <functional>
#include <ranges>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"
#include "engine/graph/extract.h"
#include "engine/lower/integer/emitter.h"
#include "engine/lower/integer/integer_format.h"
#include "engine/onnx/cut.h"
#include "engine/onnx/ports.h"

namespace quantd {
namespace {

enum Part { kQuantizeInputs, kCore, kDequantizeOutputs, kPartCount };

class Partitioner {
 public:
  Partitioner(const Model& model, const Plan& plan,
              absl::flat_hash_map<std::string, Port> ports)
      : model_(model), plan_(plan), ports_(std::move(ports)) {
    FindHead();
    FindTail();
  }

  Part PartOf(const Node& node) const {
    const auto found = outer_.find(&node);
    return found == outer_.end() ? kCore : found->second;
  }

  absl::Status CheckIntegral(const Graph& core) const {
    const Node* culprit = nullptr;
    ForEachNode(core, [&](const Node& node) {
      // A conversion is only the symptom, if a node of the user's can be named.
      if ((!culprit || (!culprit->note.empty() && node.note.empty())) &&
          (std::ranges::any_of(node.outputs, HoldsFloats()) ||
           (!node.inputs.empty() && HoldsFloats()(node.inputs[0])))) {
        culprit = &node;
      }
    });
    if (!culprit) return absl::OkStatus();
    const auto layer = plan_.layers.find(culprit->name);
    const std::string reason =
        layer == plan_.layers.end() ? "" : layer->second.reason;
    return Invalid("partition_conversions is fully_integral, but ",
                   Describe(*culprit), " computes in float",
                   reason.empty() ? "" : ": ", reason);
  }

 private:
  std::function<bool(const std::string&)> HoldsFloats() const {
    return [this](const std::string& value) {
      const auto port = ports_.find(value);
      return port != ports_.end() && IsFloat(port->second.type.element);
    };
  }

  // Such as the Transpose from a channels-last input. It goes with the
  // conversion next to it.
  bool MovesFloats(const Node& node) const {
    const bool moves = plan_.target().RoleOf(node) == Role::kMovement &&
                       !node.Is("MaxPool") && !node.Is("Relu") &&
                       !node.Is("Clip");
    const bool widens = node.Is("Cast") && HoldsFloats()(node.inputs[0]);
    return (moves || widens || node.Is("Identity")) &&
           HoldsFloats()(node.outputs[0]);
  }

  void FindHead() {
    absl::flat_hash_set<std::string> early;  // Not converted yet.
    absl::flat_hash_set<std::string> sizes;  // Of those, the ones from a Shape.
    for (const Port& input : model_.graph.inputs) early.insert(input.name);
    for (const Node& node : model_.graph.nodes) {
      const auto reads_only = [&](const auto& values) {
        return std::ranges::all_of(ValuesReadBy(node), [&](const auto& value) {
          return values.contains(value) || model_.constants.contains(value);
        });
      };
      if (!reads_only(early)) continue;
      const bool converts = node.note == kQuantizeNote;
      const bool gives_sizes =
          node.Is("Shape") ||
          (reads_only(sizes) && !HoldsFloats()(node.outputs[0]));
      if (!converts && !gives_sizes && !MovesFloats(node)) continue;
      outer_[&node] = kQuantizeInputs;
      if (converts && node.Is("Cast")) continue;
      early.insert(node.outputs.begin(), node.outputs.end());
      if (gives_sizes) sizes.insert(node.outputs.begin(), node.outputs.end());
    }
  }

  void FindTail() {
    absl::flat_hash_set<std::string> read_before;
    for (const Node& node : std::views::reverse(model_.graph.nodes)) {
      if ((node.note == kDequantizeNote || MovesFloats(node)) &&
          std::ranges::none_of(node.outputs, [&](const std::string& output) {
            return read_before.contains(output);
          })) {
        outer_[&node] = kDequantizeOutputs;
        continue;
      }
      for (const std::string& value : ValuesReadBy(node)) {
        read_before.insert(value);
      }
    }
  }

  const Model& model_;
  const Plan& plan_;
  const absl::flat_hash_map<std::string, Port> ports_;
  absl::flat_hash_map<const Node*, Part> outer_;
};

}  // namespace

absl::StatusOr<std::vector<Model>> PartitionConversions(const Model& realized,
                                                        const Plan& plan) {
  ASSIGN_OR_RETURN(auto ports, InferPorts(realized));
  const Partitioner partitioner(realized, plan, std::move(ports));
  ASSIGN_OR_RETURN(
      std::vector<Model> parts,
      CutModel(
          realized, kPartCount,
          [&](const Node& node) { return partitioner.PartOf(node); },
          Handover::kRelayed));
  if (plan.options.partition_conversions() ==
      v1::PARTITION_CONVERSIONS_FULLY_INTEGRAL) {
    RETURN_IF_ERROR(partitioner.CheckIntegral(parts[kCore].graph));
  }
  return parts;
}

}  // namespace quantd
