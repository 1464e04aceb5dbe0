#include "engine/evaluate/layer_analysis.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/evaluate/difference.h"

namespace quantd {
namespace {

constexpr size_t kAnalysedSamples = 16;

using Differences = absl::flat_hash_map<std::string, Difference>;

// Inside a loop, the first iteration stands for all.
absl::StatusOr<Differences> CompareRuns(
    const Executor& before, const Executor& after,
    const absl::flat_hash_set<std::string>& values, const Sample& sample) {
  absl::flat_hash_map<std::string, Value> expected;
  RETURN_IF_ERROR(before
                      .Run(sample.inputs,
                           [&](const std::string& name, const Value& value) {
                             if (values.contains(name) &&
                                 value.tensor.type() == DType::kFloat32) {
                               expected.try_emplace(name, value);
                             }
                             return absl::OkStatus();
                           })
                      .status());
  Differences differences;
  const auto outputs = after.Run(
      sample.inputs, [&](const std::string& name, const Value& value) {
        if (const auto twin = expected.extract(name)) {
          differences[name] = Compare(twin.mapped(), value);
        }
        return absl::OkStatus();
      });
  if (!outputs.ok()) {
    return absl::InternalError(
        absl::StrCat("the quantized model fails in the executor: ",
                     outputs.status().message()));
  }
  return differences;
}

}  // namespace

absl::flat_hash_set<std::string> AnalysedValues(std::span<const Layer> layers,
                                                const v1::Plan& plan) {
  absl::flat_hash_set<std::string> values;
  for (size_t i = 0; i < layers.size(); ++i) {
    const Role role = layers[i].role;
    if (role == Role::kProduct || role == Role::kStorage ||
        plan.layers(i).precision() == v1::PRECISION_INTEGER) {
      values.insert(layers[i].output());
    }
  }
  values.erase("");
  return values;
}

absl::Status AnalyseLayers(const Executor& float_executor,
                           const Model& realized, std::span<const Layer> layers,
                           const v1::Plan& plan, const OwnErrors& own_errors,
                           const SampleSet& samples, const SampleRunner& runner,
                           v1::Report& report) {
  const absl::flat_hash_set<std::string> values = AnalysedValues(layers, plan);
  const Executor executor(realized, values);
  Differences total;
  RETURN_IF_ERROR(runner.MapReduce(
      samples.First(kAnalysedSamples),
      [&](const Sample& sample) {
        return CompareRuns(float_executor, executor, values, sample);
      },
      [&](const Differences& differences) {
        for (const auto& [name, difference] : differences) {
          total[name] += difference;
        }
      }));

  for (size_t i = 0; i < layers.size(); ++i) {
    const Layer& layer = layers[i];
    const v1::LayerPlan& decided = plan.layers(i);
    // Moving floats about is nothing to explain, nor is a node that a pass
    // added.
    if (decided.precision() == v1::PRECISION_FLOAT &&
        (layer.role == Role::kMovement || layer.node->origins.empty())) {
      continue;
    }
    v1::LayerReport& row = *report.add_layers();
    row.set_name(decided.name());
    row.set_op_type(decided.op_type());
    row.set_precision(decided.precision());
    row.set_reason(decided.reason());
    row.set_kernel(executor.KernelName(decided.name()));
    if (const auto found = total.find(layer.output()); found != total.end()) {
      row.set_sqnr_db(found->second.SqnrDb());
    }
    if (const auto found = own_errors.find(decided.name());
        found != own_errors.end()) {
      row.set_own_sqnr_db(found->second);
    }
    for (const Node* node : layer.Nodes()) {
      for (const std::string& origin : node->origins) {
        if (origin != decided.name()) row.add_fused_nodes(origin);
      }
    }
  }
  const auto unchecked =
      std::ranges::count_if(report.layers(), [](const v1::LayerReport& row) {
        return row.kernel().empty() &&
               (row.precision() == v1::PRECISION_INTEGER ||
                row.precision() == v1::PRECISION_WEIGHTS_ONLY);
      });
  if (unchecked > 0) {
    report.add_warnings(absl::StrCat(
        unchecked,
        " quantized layer(s) are in branches that the analysed samples "
        "never took, so the figures may say nothing about them."));
  }
  return absl::OkStatus();
}

}  // namespace quantd
