#include "engine/runtime/control_flow.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/runtime/slices.h"

namespace quantd {
namespace {

template <typename T>
absl::StatusOr<T> ScalarOf(const Value& value) {
  if (value.tensor.size() != 1 || value.tensor.bytes().size() != sizeof(T)) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected one value as a condition or count, but got ",
                     DTypeName(value.tensor.type()), ShapeText(value.shape())));
  }
  return value.tensor.values<T>()[0];
}

Value Bool(bool value) {
  return {Tensor(DType::kBool, {}, SharedBytes(std::string(1, value ? 1 : 0)))};
}

class ControlFlowKernel : public Kernel {
 public:
  ControlFlowKernel(const Node& node, const BuildContext& context)
      : node_(node) {
    const std::vector<std::string> captures = Captures(node);
    for (const Graph& graph : node.subgraphs) {
      programs_.try_emplace(graph.attribute, graph, captures, context);
    }
  }

  std::string Name() const override { return "quantd"; }

 protected:
  const Node& node() const { return node_; }

  // Runs a subgraph on `arguments` and the captures among `inputs`.
  absl::StatusOr<std::vector<Value>> Call(const std::string& attribute,
                                          std::vector<Value> arguments,
                                          std::span<const Value> inputs,
                                          const Observer& observer) const {
    const auto captures = inputs.subspan(node_.inputs.size());
    arguments.insert(arguments.end(), captures.begin(), captures.end());
    return programs_.at(attribute).Run(std::move(arguments), observer);
  }

  // The body's `index`-th output from every iteration, stacked along `axis`.
  absl::StatusOr<Value> Collected(const std::vector<Tensor>& slices,
                                  size_t index, int64_t axis) const {
    if (!slices.empty()) {
      ASSIGN_OR_RETURN(Tensor stacked, Stack(slices, axis));
      return Value{std::move(stacked)};
    }
    const ValueType& type = node_.Subgraph("body")->outputs[index].type;
    Shape shape = type.shape.value_or(Shape());
    for (int64_t& size : shape) size = std::max<int64_t>(size, 0);
    shape.insert(shape.begin(), 0);
    return Value{Tensor::Allocate(type.element, shape)};
  }

 private:
  const Node& node_;
  std::map<std::string, Program> programs_;
};

class IfKernel : public ControlFlowKernel {
 public:
  using ControlFlowKernel::ControlFlowKernel;

  absl::StatusOr<std::vector<Value>> Run(
      std::span<const Value> inputs, const Observer& observer) const override {
    ASSIGN_OR_RETURN(const bool condition, ScalarOf<uint8_t>(inputs[0]));
    return Call(condition ? "then_branch" : "else_branch", {}, inputs,
                observer);
  }
};

// The body takes (iteration, condition, state...) and gives
// (condition, state..., slices to collect...).
class LoopKernel : public ControlFlowKernel {
 public:
  using ControlFlowKernel::ControlFlowKernel;

  absl::StatusOr<std::vector<Value>> Run(
      std::span<const Value> inputs, const Observer& observer) const override {
    const size_t states = node().inputs.size() - 2;
    const size_t results = node().Subgraph("body")->outputs.size();
    if (results < states + 1) {
      return absl::InvalidArgumentError("its body has too few outputs");
    }
    int64_t limit = std::numeric_limits<int64_t>::max();
    if (!inputs[0].empty()) {
      ASSIGN_OR_RETURN(limit, ScalarOf<int64_t>(inputs[0]));
    }
    std::vector<Value> carried(inputs.begin() + 1, inputs.begin() + 2 + states);
    if (carried[0].empty()) carried[0] = Bool(true);
    std::vector<std::vector<Tensor>> collected(results - carried.size());

    for (int64_t iteration = 0; iteration < limit; ++iteration) {
      ASSIGN_OR_RETURN(const bool go_on, ScalarOf<uint8_t>(carried[0]));
      if (!go_on) break;
      carried.insert(carried.begin(), {Counter(iteration)});
      ASSIGN_OR_RETURN(carried,
                       Call("body", std::move(carried), inputs, observer));
      for (size_t i = 0; i < collected.size(); ++i) {
        collected[i].push_back(carried[1 + states + i].Plain());
      }
      carried.resize(1 + states);
    }
    carried.erase(carried.begin());
    for (size_t i = 0; i < collected.size(); ++i) {
      ASSIGN_OR_RETURN(carried.emplace_back(),
                       Collected(collected[i], 1 + states + i, 0));
    }
    return carried;
  }

 private:
  // A scalar, unless the body declares a vector of one.
  Tensor Counter(int64_t iteration) const {
    const std::vector<Port>& ports = node().Subgraph("body")->inputs;
    const bool is_vector = !ports.empty() && ports[0].type.shape == Shape{1};
    return Tensor::Of<int64_t>(is_vector ? Shape{1} : Shape{}, {iteration});
  }
};

// The body takes (state..., a slice of each scanned input...) and gives
// (state..., slices to collect...).
class ScanKernel : public ControlFlowKernel {
 public:
  using ControlFlowKernel::ControlFlowKernel;

  absl::StatusOr<std::vector<Value>> Run(
      std::span<const Value> inputs, const Observer& observer) const override {
    const auto scanned =
        static_cast<size_t>(node().Get<int64_t>("num_scan_inputs", 0));
    const size_t states = node().inputs.size() - scanned;
    const size_t results = node().Subgraph("body")->outputs.size();
    if (scanned == 0 || scanned > node().inputs.size() || results < states) {
      return absl::InvalidArgumentError(
          "num_scan_inputs does not fit its body");
    }
    std::vector<std::vector<Tensor>> sources(scanned);
    for (size_t i = 0; i < scanned; ++i) {
      ASSIGN_OR_RETURN(sources[i], Unstack(inputs[states + i].Plain(),
                                           Setting("scan_input_axes", i)));
      if (Setting("scan_input_directions", i) != 0) {
        std::ranges::reverse(sources[i]);
      }
      if (sources[i].size() != sources[0].size()) {
        return absl::InvalidArgumentError(
            "its scanned inputs differ in length");
      }
    }
    std::vector<Value> carried(inputs.begin(), inputs.begin() + states);
    std::vector<std::vector<Tensor>> collected(results - states);
    for (size_t step = 0; step < sources[0].size(); ++step) {
      for (const auto& source : sources) carried.push_back({source[step]});
      ASSIGN_OR_RETURN(carried,
                       Call("body", std::move(carried), inputs, observer));
      for (size_t i = 0; i < collected.size(); ++i) {
        collected[i].push_back(carried[states + i].Plain());
      }
      carried.resize(states);
    }
    for (size_t i = 0; i < collected.size(); ++i) {
      if (Setting("scan_output_directions", i) != 0) {
        std::ranges::reverse(collected[i]);
      }
      ASSIGN_OR_RETURN(
          carried.emplace_back(),
          Collected(collected[i], states + i, Setting("scan_output_axes", i)));
    }
    return carried;
  }

 private:
  int64_t Setting(std::string_view attribute, size_t index) const {
    const auto list = node().Get<Shape>(attribute, {});
    return index < list.size() ? list[index] : 0;
  }
};

}  // namespace

std::unique_ptr<Kernel> MakeControlFlowKernel(const Node& node,
                                              const BuildContext& context) {
  if (node.Is("If")) return std::make_unique<IfKernel>(node, context);
  if (node.Is("Loop")) return std::make_unique<LoopKernel>(node, context);
  if (node.Is("Scan")) return std::make_unique<ScanKernel>(node, context);
  return nullptr;
}

}  // namespace quantd
