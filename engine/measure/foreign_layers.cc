#include "engine/measure/foreign_layers.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/match.h"
#include "engine/graph/operators.h"
#include "engine/measure/twin_run.h"

namespace quantd {
namespace {

// Tools differ in which node of a layer's tail gets the float model's name. So
// the last float of the tail is compared with the last such name in it.
std::optional<std::pair<std::string, std::string>> FindTwin(
    const GraphIndex& reference, const GraphIndex& candidate,
    const Node& layer) {
  std::string value;
  std::string twin;
  bool is_float = !IsIntegerKernel(layer);
  for (const Node* node = &layer; node;) {
    const std::string& output = node->outputs[0];
    if (node->Is("QuantizeLinear")) is_float = false;
    if (node->Is("DequantizeLinear") || node->Is("Cast")) is_float = true;
    if (reference.Producer(output)) twin = output;
    if (is_float) value = output;
    node = candidate.SoleConsumer(output);
    const auto is = [&](std::initializer_list<std::string_view> ops) {
      return std::ranges::any_of(
          ops, [&](std::string_view op) { return node->Is(op); });
    };
    if (node && !is({"Relu", "Clip", "QuantizeLinear", "DequantizeLinear"}) &&
        !(twin.empty() && is({"Cast", "Mul", "Add", "Sum"}))) {
      break;
    }
  }
  if (value.empty() || twin.empty()) return std::nullopt;
  return std::pair(value, twin);
}

bool ReadsStoredWeights(const GraphIndex& index, const Node& node) {
  static constexpr auto kExpanding = std::to_array<std::string_view>(
      {"Cast", "DequantizeLinear", "Mul", "Round", "Sub", "Transpose"});
  const std::string* value = &node.Input(1);
  for (size_t step = 0; step < kExpanding.size(); ++step) {
    const Node* producer = index.Producer(*value);
    if (producer && producer->IsOneOf(kExpanding)) {
      value = producer->inputs.data();
    }
  }
  const Tensor* stored = index.Constant(*value);
  return stored && !IsFloat(stored->type());
}

v1::Precision PrecisionOf(const GraphIndex& index, const Node& node) {
  const auto is_dequantized = [&](size_t position) {
    return ReadsDequantized(index, {.inputs = {node.Input(position)}});
  };
  if (IsIntegerKernel(node) || (is_dequantized(0) && is_dequantized(1))) {
    return v1::PRECISION_INTEGER;
  }
  return ReadsStoredWeights(index, node) ? v1::PRECISION_WEIGHTS_ONLY
                                         : v1::PRECISION_FLOAT;
}

}  // namespace

void AnalyseForeignLayers(const Model& reference, const Model& candidate,
                          const SampleSet& samples, const SampleRunner& runner,
                          v1::Report& report) {
  const GraphIndex before(reference);
  const GraphIndex after(candidate);
  Twins twins;
  std::vector<std::string> values;  // By row.
  absl::flat_hash_set<std::string> watched;
  for (const Node* node : after.Nodes()) {
    if (!Has(*node, Trait::kProduct) && !node->Is("ConvTranspose") &&
        !IsIntegerKernel(*node) && !node->IsRuntimeOperator("MatMulNBits")) {
      continue;
    }
    v1::LayerReport& row = *report.add_layers();
    row.set_name(node->name);
    row.set_op_type(node->op);
    row.set_precision(PrecisionOf(after, *node));
    values.emplace_back();
    if (const auto pair = FindTwin(before, after, *node)) {
      twins.insert(*pair);
      watched.insert({pair->first, pair->second});
      values.back() = pair->first;
    }
  }
  if (twins.empty()) return;

  const Executor first(reference, watched);
  const Executor second(candidate, watched);
  TwinDifferences total;
  const absl::Status status = runner.MapReduce(
      samples.First(AnalysedSamples(report.options())),
      [&](const Sample& sample) {
        std::vector<Value> reordered;
        reordered.reserve(sample.inputs.size());
        for (const Port& input : candidate.graph.inputs) {
          const std::vector<Port>& ports = reference.graph.inputs;
          reordered.push_back(
              sample.inputs[std::ranges::find(ports, input.name, &Port::name) -
                            ports.begin()]);
        }
        return RunTwins(first, sample.inputs, second, reordered, twins);
      },
      [&](const TwinDifferences& differences) { AddEach(differences, total); });
  // The outputs' figures stand without these.
  if (!status.ok()) {
    report.add_warnings(
        absl::StrCat("The layers were not compared: ", status.message()));
    return;
  }
  for (int i = 0; i < report.layers_size(); ++i) {
    const auto found = total.find(values[i]);
    if (found != total.end()) {
      report.mutable_layers(i)->set_sqnr_db(found->second.SqnrDb());
    }
  }
}

}  // namespace quantd
