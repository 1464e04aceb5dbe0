#include <algorithm>
#include <map>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "engine/config/options.h"
#include "engine/measure/layer_rows.h"
#include "engine/network/composites.h"
#include "engine/onnx/census.h"
#include "engine/onnx/ports.h"
#include "engine/onnx/source.h"
#include "engine/passes/passes.h"
#include "engine/plan/outline.h"
#include "engine/tasks/layouts.h"
#include "engine/tasks/tasks.h"

namespace quantd {
namespace {

using Positions = absl::flat_hash_map<std::string, size_t>;

v1::PortInfo DescribePort(const GraphIndex& index, const Port& port) {
  v1::PortInfo info;
  info.set_name(port.name);
  info.set_dtype(TypeNameOf(port));
  if (const auto axes = AxesOf(port)) {
    info.mutable_shape()->mutable_values()->Assign(axes->begin(), axes->end());
  }
  info.set_layout(LayoutOf(index, port));
  return info;
}

void DescribePorts(const Model& model, v1::InspectModelResponse& response) {
  const GraphIndex index(model);
  for (const Port& input : model.graph.inputs) {
    *response.add_inputs() = DescribePort(index, input);
  }
  for (const Port& output : model.graph.outputs) {
    *response.add_outputs() = DescribePort(index, output);
  }
}

void DescribeCensus(const Census& census, v1::InspectModelResponse& response) {
  uint64_t total = response.inputs_size();
  for (const auto& [op, count] : census.operators) {
    v1::OperatorCount& row = *response.add_operators();
    row.set_op_type(op);
    row.set_count(count);
    total += count;
  }
  std::stable_sort(response.mutable_operators()->pointer_begin(),
                   response.mutable_operators()->pointer_end(),
                   [](const v1::OperatorCount* a, const v1::OperatorCount* b) {
                     return a->count() > b->count();
                   });
  response.set_total_nodes(total);
  response.set_parameters(census.parameters);
}

// `positions` has the nodes of the model before it was prepared.
void DescribeComposites(const Model& prepared, const Positions& positions,
                        v1::InspectModelResponse& response) {
  for (const Composite& composite : FindComposites(GraphIndex(prepared))) {
    std::map<size_t, std::string> names;
    for (const Node* node : composite.nodes) {
      for (const std::string& origin : node->origins) {
        if (positions.contains(origin)) names[positions.at(origin)] = origin;
      }
    }
    if (names.empty()) continue;  // A rewrite made it.
    v1::Composite& row = *response.add_composites();
    row.set_kind(composite.kind);
    for (const auto& [position, name] : names) row.add_nodes(name);
  }
}

}  // namespace

absl::StatusOr<v1::InspectModelResponse> InspectModel(
    const v1::InspectModelRequest& request, const Host& host) {
  ASSIGN_OR_RETURN(Source source, LoadSource(request.model(), host.open_blob));
  v1::InspectModelResponse response;
  DescribePorts(source.model, response);
  ASSIGN_OR_RETURN(const Census census, TakeCensus(source.files));
  DescribeCensus(census, response);

  Positions positions;
  ForEachNode(source.model.graph, [&](const Node& node) {
    positions.emplace(node.name, positions.size());
  });
  ASSIGN_OR_RETURN(const v1::Options options,
                   ResolveOptions(request.options()));
  ASSIGN_OR_RETURN(const Selection selection,
                   Selection::Match(options, source.model));
  Prepare(source.model);
  ASSIGN_OR_RETURN(const Network network,
                   Network::Of(source.model, selection, options));
  // The precisions that hold unless calibration speaks against them.
  Plan outline = Outline(network, network.requested);
  for (const Layer& layer : network.layers) {
    outline[layer].float16 = layer.scheme.in_half && !layer.prequantized;
  }
  for (LayerRow& row : DescribeLayers(network, outline)) {
    *response.add_layers() = std::move(row.report);
  }
  DescribeComposites(source.model, positions, response);
  return response;
}

}  // namespace quantd
