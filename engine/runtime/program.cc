#include "engine/runtime/program.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/runtime/control_flow.h"
#include "engine/runtime/fused_layer.h"
#include "engine/runtime/own_kernels.h"

namespace quantd {
namespace {

// The Relu that can be computed together with this node, an Add, or null.
const Node* ReluAfterAdd(const Node& node, const BuildContext& context) {
  if (!node.Is("Add") || context.watched.contains(node.outputs[0]) ||
      context.index.TypeOf(node.outputs[0]).element != DType::kFloat32) {
    return nullptr;
  }
  const Node* next = context.index.SoleConsumer(node.outputs[0]);
  return next && next->Is("Relu") ? next : nullptr;
}

std::unique_ptr<Kernel> MakeKernel(const Node& node,
                                   const BuildContext& context) {
  if (auto kernel = MakeControlFlowKernel(node, context)) return kernel;
  auto general = MakeOrtKernel(context.index.model(), node, context.sessions);
  if (node.Is("MaxPool")) return MakeMaxPoolKernel(node, std::move(general));
  return MakeIntegerKernel(context.index, node, context.packing,
                           std::move(general));
}

std::vector<Value> InSlots(std::span<const int> slots,
                           std::span<const Value> values) {
  std::vector<Value> gathered;
  gathered.reserve(slots.size());
  for (const int slot : slots) gathered.push_back(values[slot]);
  return gathered;
}

}  // namespace

Program::Program(const Graph& graph, std::span<const std::string> captures,
                 const BuildContext& context)
    : own_inputs_(graph.inputs.size()) {
  for (const Port& input : graph.inputs) {
    inputs_.push_back(SlotOf(input.name, context));
  }
  for (const int slot : SlotsOf(captures, context)) inputs_.push_back(slot);
  AddSteps(graph, context);
  for (const Port& output : graph.outputs) {
    outputs_.push_back(SlotOf(output.name, context));
  }
  DropUnneededSteps();
  for (const Step& step : steps_) {
    context.kernels_by_node[step.node->name] = step.kernel.get();
  }
}

int Program::SlotOf(const std::string& name, const BuildContext& context) {
  const auto [entry, is_new] = slots_.try_emplace(name, slots_.size());
  if (is_new && context.watched.contains(name)) watched_[entry->second] = name;
  if (const Tensor* constant = context.index.Constant(name);
      is_new && constant) {
    constants_.emplace_back(entry->second, *constant);
  }
  return entry->second;
}

std::vector<int> Program::SlotsOf(std::span<const std::string> names,
                                  const BuildContext& context) {
  std::vector<int> slots;
  for (const std::string& name : names) slots.push_back(SlotOf(name, context));
  return slots;
}

void Program::AddSteps(const Graph& graph, const BuildContext& context) {
  absl::flat_hash_set<const Node*> fused_away;
  for (const Node& node : graph.nodes) {
    if (fused_away.contains(&node)) continue;
    Step& step = steps_.emplace_back(&node);
    if (auto layer = MatchFusedLayer(context.index, node, context.watched)) {
      fused_away.insert(layer->tail.begin(), layer->tail.end());
      step.inputs = SlotsOf(layer->inputs, context);
      step.outputs = {SlotOf(layer->output, context)};
      layer->arithmetic = context.arithmetic;
      step.kernel = node.Is("Conv")
                        ? MakeConvKernel(*std::move(layer), context.packing)
                        : MakeMatMulKernel(*std::move(layer), context.packing);
      continue;
    }
    if (const auto between =
            MatchBetweenGrids(context.index, node, context.watched)) {
      fused_away.insert(between->quantizer);
      step.inputs = SlotsOf(between->inputs, context);
      step.outputs = SlotsOf(between->quantizer->outputs, context);
      step.kernel = MakeKernel(node, context);
      if (node.Is("Add")) {
        step.kernel = MakeIntegerAddKernel(*between, std::move(step.kernel));
      }
      continue;
    }
    step.inputs = SlotsOf(node.inputs, context);
    for (const int slot : SlotsOf(Captures(node), context)) {
      step.inputs.push_back(slot);
    }
    step.kernel = MakeKernel(node, context);
    const Node* relu = ReluAfterAdd(node, context);
    step.outputs = SlotsOf((relu ? *relu : node).outputs, context);
    if (relu) {
      fused_away.insert(relu);
      step.kernel = MakeAddReluKernel(std::move(step.kernel));
    }
  }
}

// Walks backward, so the first reader met is the last to run. What goes is
// mostly the DequantizeLinear nodes that integer kernels have taken in.
void Program::DropUnneededSteps() {
  std::vector<bool> needed(slots_.size());
  for (const int slot : outputs_) needed[slot] = true;
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    if (std::ranges::none_of(step->outputs, [&](int slot) {
          return needed[slot] || watched_.contains(slot);
        })) {
      step->kernel.reset();
      continue;
    }
    for (const std::vector<int>* slots : {&step->outputs, &step->inputs}) {
      for (const int slot : *slots) {
        if (!needed[slot]) step->expiring.push_back(slot);
        needed[slot] = true;
      }
    }
  }
  std::erase_if(steps_, [](const Step& step) { return !step.kernel; });
}

absl::Status Program::Show(int slot, const Value& value,
                           const Observer& observer) const {
  const auto watched = watched_.find(slot);
  return observer && watched != watched_.end()
             ? observer(watched->second, value)
             : absl::OkStatus();
}

absl::StatusOr<std::vector<Value>> Program::Begin(
    std::vector<Value> inputs, const Observer& observer) const {
  if (inputs.size() != inputs_.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a graph that takes ", inputs_.size(), " values got ", inputs.size()));
  }
  std::vector<Value> values(slots_.size());
  for (const auto& [slot, constant] : constants_) values[slot] = {constant};
  for (size_t i = 0; i < inputs.size(); ++i) {
    // A capture has been shown by the graph that computed it.
    if (i < own_inputs_) {
      RETURN_IF_ERROR(Show(inputs_[i], inputs[i], observer));
    }
    values[inputs_[i]] = std::move(inputs[i]);
  }
  return values;
}

absl::Status Program::RunStep(size_t index, std::vector<Value>& values,
                              const Observer& observer) const {
  const Step& step = steps_[index];
  auto outputs = step.kernel->Run(InSlots(step.inputs, values), observer);
  if (!outputs.ok()) {
    return absl::Status(
        outputs.status().code(),
        absl::StrCat(Describe(*step.node), ": ", outputs.status().message()));
  }
  for (size_t i = 0; i < std::min(step.outputs.size(), outputs->size()); ++i) {
    // The slot of the empty name stands for absent inputs.
    if (step.node->outputs[i].empty()) continue;
    RETURN_IF_ERROR(Show(step.outputs[i], (*outputs)[i], observer));
    values[step.outputs[i]] = std::move((*outputs)[i]);
  }
  for (const int slot : step.expiring) values[slot] = {};
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Value>> Program::Run(
    std::vector<Value> inputs, const Observer& observer) const {
  ASSIGN_OR_RETURN(std::vector<Value> values,
                   Begin(std::move(inputs), observer));
  for (size_t i = 0; i < size(); ++i) {
    RETURN_IF_ERROR(RunStep(i, values, observer));
  }
  return InSlots(outputs_, values);
}

}  // namespace quantd
