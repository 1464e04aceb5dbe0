#include "engine/measure/backward_pass.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <optional>
#include <random>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "engine/graph/extract.h"
#include "engine/graph/operators.h"
#include "engine/graph/tensor_cast.h"
#include "engine/metrics/comparison.h"
#include "engine/metrics/difference.h"
#include "engine/runtime/gradients.h"

namespace quantd {
namespace {

// The values that one sample keeps at a time, if that leaves few stretches.
constexpr double kStretchBytes = 32 << 20;
// State is not judged, but its error comes back in the next run.
constexpr double kWeightOfState = 0.1;

// The edges of a tensor's parts along their axis, and that axis.
std::pair<std::vector<int64_t>, AxisView> PartsOf(const OutputLayout& layout,
                                                  const Shape& shape) {
  std::vector<int64_t> edges = layout.parts.EdgesIn(shape);
  if (edges.empty()) return {{0, 1}, AxisView(shape, std::nullopt)};
  return {std::move(edges), AxisView(shape, shape.size() + layout.parts.axis)};
}

// Calls visit(part, element) for the elements that are not masked.
template <typename Visitor>
void ForEachElement(const OutputLayout& layout, const Tensor& tensor,
                    Visitor visit) {
  const auto [edges, view] = PartsOf(layout, tensor.shape());
  const std::span<const float> values = tensor.values<float>();
  for (int64_t outer = 0; outer < view.outer; ++outer) {
    for (size_t part = 0; part + 1 < edges.size(); ++part) {
      for (int64_t i = ((outer * view.length) + edges[part]) * view.inner;
           i < ((outer * view.length) + edges[part + 1]) * view.inner; ++i) {
        if (values[i] > kMasked && std::isfinite(values[i])) visit(part, i);
      }
    }
  }
}

// An output that is no float, such as a class, stands for the floats that it
// was picked from.
std::string FloatBehind(const GraphIndex& index, std::string value) {
  while (index.TypeOf(value).element != DType::kFloat32) {
    const Node* node = index.Producer(value);
    if (!node || node->inputs.empty()) break;
    value = node->inputs[0];
  }
  return value;
}

}  // namespace

BackwardPass::BackwardPass(const Steps& steps, const Criteria& criteria,
                           std::span<const Outputs> typical)
    : steps_(steps), criteria_(criteria), signals_(criteria.outputs.size()) {
  for (const Outputs& outputs : typical) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].size() != 1 || !IsFloat(outputs[i][0].type())) continue;
      const Tensor numbers = *Cast(outputs[i][0], DType::kFloat32);
      ForEachElement(
          criteria.outputs[i], numbers,
          [&, values = numbers.values<float>()](size_t part, int64_t element) {
            if (part >= signals_[i].size()) signals_[i].resize(part + 1);
            signals_[i][part] +=
                1.0 * values[element] * values[element] / typical.size();
          });
    }
  }
  std::vector<double> bytes(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    for (const Port& output : step.floats.model().graph.outputs) {
      bytes[i] += sizeof(float) * steps.work().ElementsOf(output.name);
    }
    for (const Node* node :
         step.layer ? step.layer->Nodes() : std::vector{&step.node}) {
      if (Has(*node, Trait::kProduct) || !node->subgraphs.empty()) continue;
      Model alone = Extract(steps.network().index, std::vector{node});
      // A rule may run the node with other constants too.
      for (const auto& [name, constant] : std::exchange(alone.constants, {})) {
        alone.graph.inputs.push_back({name});
      }
      nodes_.try_emplace(node, std::move(alone));
    }
  }
  // Each stretch also keeps the values at its start.
  const double most =
      std::max(kStretchBytes,
               std::sqrt(std::reduce(bytes.begin(), bytes.end()) *
                         std::ranges::max(steps.work().frontier_bytes) / 2));
  double sum = 0;
  for (size_t i = steps.size(); i-- > 0;) {
    sum += bytes[i];
    if (sum < most && i > 0) continue;
    starts_.insert(starts_.begin(), i);
    sum = 0;
  }
}

absl::Status BackwardPass::Run(const Sample& sample,
                               const Visitor& visit) const {
  std::vector<Frontier> kept = {steps_.Start(sample)};
  for (size_t stretch = 1; stretch < starts_.size(); ++stretch) {
    Frontier values = kept.back();
    for (size_t i = starts_[stretch - 1]; i < starts_[stretch]; ++i) {
      RETURN_IF_ERROR(steps_[i].floats.Run(values));
      steps_[i].Expire(values);
    }
    kept.push_back(std::move(values));
  }
  Frontier gradients;
  for (size_t end = steps_.size(); !kept.empty(); kept.pop_back()) {
    Frontier& values = kept.back();
    const size_t start = starts_[kept.size() - 1];
    for (size_t i = start; i < end; ++i) {
      RETURN_IF_ERROR(steps_[i].floats.Run(values, /*shows_inner=*/true));
    }
    if (end == steps_.size()) {
      ASSIGN_OR_RETURN(gradients, Seeds(sample, values));
    }
    for (; end > start; --end) {
      const Step& step = steps_[end - 1];
      StepGradients found{values};
      for (const Port& output : step.floats.model().graph.outputs) {
        if (auto entry = gradients.extract(output.name)) {
          found.outputs.insert(std::move(entry));
        }
      }
      if (!found.outputs.empty()) {
        RETURN_IF_ERROR(StepBack(step, found));
      }
      RETURN_IF_ERROR(visit(end - 1, found));
      for (const auto& [name, gradient] : found.inputs) {
        gradients[name] = SumOfGradients(gradients[name], gradient);
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Frontier> BackwardPass::Seeds(const Sample& sample,
                                             const Frontier& values) const {
  Comparison masked{.inputs = sample.inputs};
  std::vector<std::string> names;
  for (const OutputLayout& output : criteria_.outputs) {
    const auto found = values.find(
        names.emplace_back(FloatBehind(steps_.network().index, output.name)));
    masked.expected.emplace_back();
    if (found != values.end() &&
        found->second.tensor.type() == DType::kFloat32) {
      masked.expected.back() = {found->second.Plain()};
    }
  }
  masked.actual = masked.expected;
  masked.Align(criteria_);
  const auto states =
      std::ranges::count_if(criteria_.outputs, &OutputLayout::is_state);
  std::mt19937_64 random(sample.seed);
  Frontier seeds;
  for (size_t i = 0; i < names.size(); ++i) {
    if (masked.expected[i].empty()) continue;
    const OutputLayout& layout = criteria_.outputs[i];
    const Tensor& tensor = masked.expected[i][0];
    std::vector<double> signals = signals_[i];
    if (signals.empty()) {
      signals = {Compare(masked.expected[i], masked.expected[i]).signal};
    }
    const double weight = layout.is_state ? kWeightOfState / states : 1;
    std::vector<float> seed(tensor.size());
    ForEachElement(layout, tensor, [&](size_t part, int64_t element) {
      if (part >= signals.size() || signals[part] <= 0) return;
      const auto size = static_cast<float>(std::sqrt(weight / signals[part]));
      seed[element] = (random() & 1) != 0 ? size : -size;
    });
    seeds[names[i]] =
        SumOfGradients(seeds[names[i]], {Tensor::Of(tensor.shape(), seed)});
  }
  return seeds;
}

absl::Status BackwardPass::StepBack(const Step& step,
                                    StepGradients& found) const {
  Frontier gradients = found.outputs;
  const std::vector<const Node*> nodes =
      step.layer ? step.layer->Nodes() : std::vector{&step.node};
  for (const Node* node : std::views::reverse(nodes)) {
    if (node == &step.node && gradients.contains(node->outputs[0])) {
      found.of_node = gradients.at(node->outputs[0]);
    }
    RETURN_IF_ERROR(NodeBack(*node, found.values, gradients));
  }
  found.inputs = std::move(gradients);
  return absl::OkStatus();
}

// Replaces the gradients of the node's outputs with those of its inputs.
absl::Status BackwardPass::NodeBack(const Node& node, const Frontier& values,
                                    Frontier& gradients) const {
  const GraphIndex& index = steps_.network().index;
  NodeRun run{node};
  for (const std::string& output : node.outputs) {
    auto entry = gradients.extract(output);
    run.gradients.push_back(entry ? std::move(entry.mapped()) : Value());
  }
  if (std::ranges::all_of(run.gradients, &Value::empty)) {
    return absl::OkStatus();
  }
  // A fused kernel hides the values inside a layer. Their rules need only the
  // shape, which the gradient has too.
  const auto value_of = [&](const std::string& name) {
    if (const Tensor* constant = index.Constant(name)) return Value{*constant};
    const auto found = values.find(name);
    if (found != values.end()) return found->second;
    return name.empty() ? Value() : run.gradients[0];
  };
  std::vector<std::string> names = node.inputs;
  std::ranges::copy(Captures(node), std::back_inserter(names));
  std::ranges::transform(names, std::back_inserter(run.inputs), value_of);
  std::ranges::transform(node.outputs, std::back_inserter(run.outputs),
                         value_of);
  size_t position = 0;
  run.again = [&](const std::vector<Value>& inputs)
      -> absl::StatusOr<std::vector<Value>> {
    Frontier changed;
    for (size_t i = 0; i < names.size(); ++i) changed[names[i]] = inputs[i];
    changed[names[position]] = inputs[position];
    RETURN_IF_ERROR(nodes_.at(&node).Run(changed));
    std::vector<Value> outputs;
    outputs.reserve(node.outputs.size());
    for (const std::string& output : node.outputs) {
      outputs.push_back(changed[output]);
    }
    return outputs;
  };
  for (; position < names.size(); ++position) {
    const std::string& name = names[position];
    const Tensor& input = run.inputs[position].tensor;
    const bool takes_steps = node.Is("DequantizeLinear") && position == 0;
    // A run with one operand changed has changed it in all its places.
    const bool is_done = !node.Is("Add") && !Has(node, Trait::kProduct) &&
                         gradients.contains(name);
    if (index.Constant(name) || input.size() == 0 || is_done ||
        (input.type() != DType::kFloat32 && !takes_steps)) {
      continue;
    }
    ASSIGN_OR_RETURN(const Value gradient, GradientOfInput(run, position));
    gradients[name] = SumOfGradients(gradients[name], gradient);
  }
  return absl::OkStatus();
}

}  // namespace quantd
