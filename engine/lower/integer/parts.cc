
#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/lower/integer/integer_format.h"
#include "engine/onnx/export.h"
#include "engine/runtime/ort_session.h"

namespace quantd {
namespace {

constexpr std::array kPartNames = {"quantize_inputs", "quantized_main",
                                   "dequantize_outputs"};

using Values = absl::flat_hash_map<std::string, Value>;

Values ByName(const std::vector<Port>& ports, std::vector<Value> values) {
  Values named;
  for (size_t i = 0; i < ports.size(); ++i) {
    named[ports[i].name] = std::move(values[i]);
  }
  return named;
}

// Without fusions, which could round floats differently in a part.
absl::StatusOr<Values> Run(const ModelFiles& files, const Graph& graph,
                           const Values& available) {
  ASSIGN_OR_RETURN(const OrtSession session,
                   OrtSession::Load(files, OrtSession::Mode::kAsWritten));
  std::vector<std::string> names;
  std::vector<Value> inputs;
  for (const Port& input : graph.inputs) {
    names.push_back(input.name);
    inputs.push_back(available.at(input.name));
  }
  ASSIGN_OR_RETURN(std::vector<Value> outputs, session.Run(names, inputs));
  return ByName(graph.outputs, std::move(outputs));
}

// What random numbers reach has only its shape to compare.
absl::Status CheckSame(const Value& expected, const Value& actual,
                       bool is_random) {
  ASSIGN_OR_RETURN(const std::vector<Tensor> wanted, TensorsIn(expected));
  ASSIGN_OR_RETURN(const std::vector<Tensor> given, TensorsIn(actual));
  const auto same = [&](const Tensor& a, const Tensor& b) {
    return a.shape() == b.shape() && (is_random || a.bytes() == b.bytes());
  };
  return std::ranges::equal(wanted, given, same)
             ? absl::OkStatus()
             : absl::InternalError("they differ from the whole model");
}

absl::Status CheckParts(const Model& realized, const ModelFiles& whole,
                        const std::vector<Model>& parts,
                        const std::vector<NamedModel>& exported,
                        const Sample& sample) {
  Values values = ByName(realized.graph.inputs, sample.inputs);
  ASSIGN_OR_RETURN(const Values expected, Run(whole, realized.graph, values));
  for (size_t i = 0; i < parts.size(); ++i) {
    ASSIGN_OR_RETURN(values, Run(exported[i].files, parts[i].graph, values));
  }
  bool is_random = false;
  ForEachNode(realized.graph,
              [&](const Node& node) { is_random |= DrawsRandomNumbers(node); });
  for (const auto& [name, value] : expected) {
    RETURN_IF_ERROR(CheckSame(value, values.at(name), is_random));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<NamedModel>> ExportParts(const Model& realized,
                                                    const ModelFiles& whole,
                                                    const Plan& plan,
                                                    const SampleSet& samples) {
  std::vector<NamedModel> exported;
  const v1::PartitionConversions wanted = plan.options.partition_conversions();
  if (wanted != v1::PARTITION_CONVERSIONS_ENABLED &&
      wanted != v1::PARTITION_CONVERSIONS_FULLY_INTEGRAL) {
    return exported;
  }
  ASSIGN_OR_RETURN(const std::vector<Model> parts,
                   PartitionConversions(realized, plan));
  for (size_t i = 0; i < parts.size(); ++i) {
    ASSIGN_OR_RETURN(ModelFiles files, ExportModel(parts[i]));
    exported.push_back({kPartNames[i], std::move(files)});
  }
  ASSIGN_OR_RETURN(const Sample sample, samples.Load(0));
  const absl::Status checked =
      CheckParts(realized, whole, parts, exported, sample);
  if (checked.ok()) return exported;
  return absl::InternalError(
      absl::StrCat("the three parts failed their check: ", checked.message()));
}

}  // namespace quantd
