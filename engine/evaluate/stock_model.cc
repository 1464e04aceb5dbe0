#include "engine/evaluate/stock_model.h"

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/self_contained.h"

namespace quantd {
namespace {

constexpr size_t kMaxOptimizedNodes = 20'000;

OrtSession::Mode ModeFor(const Model& model) {
  return StockModel::IsOptimized(model) ? OrtSession::Mode::kStock
                                        : OrtSession::Mode::kAsWritten;
}

// The runtime has three ways of saying that it lacks an operator.
bool Lacks(std::string_view message, const Node& node) {
  return absl::StrContains(message, absl::StrCat(node.domain, ":", node.op,
                                                 "(-1) is not a registered")) ||
         absl::StrContains(
             message, absl::StrCat("No Op registered for ", node.op, " ")) ||
         absl::StrContains(message, absl::StrCat("find an implementation for ",
                                                 node.op, "("));
}

absl::Status ExplainLoadFailure(std::string_view message, const Model& model) {
  std::string cause;
  ForEachNode(model.graph, [&](const Node& node) {
    if (!cause.empty() || !Lacks(message, node)) return;
    cause = absl::StrCat("node '", node.name, "' uses the operator '", node.op,
                         "' of domain '",
                         node.domain.empty() ? "ai.onnx" : node.domain,
                         "', which nothing here can run. ");
  });
  return absl::InvalidArgumentError(
      absl::StrCat(cause, "ONNX Runtime cannot load the model: ", message));
}

}  // namespace

bool StockModel::IsOptimized(const Model& model) {
  size_t nodes = 0;
  ForEachNode(model.graph, [&](const Node&) { ++nodes; });
  return nodes <= kMaxOptimizedNodes;
}

StockModel::StockModel(OrtSession session, const Model& model)
    : session_(std::move(session)) {
  for (const Port& input : model.graph.inputs) {
    input_names_.push_back(input.name);
  }
}

absl::StatusOr<StockModel> StockModel::LoadOriginal(const ModelFiles& files,
                                                    const Model& imported) {
  ASSIGN_OR_RETURN(const SelfContainedModel contained,
                   MakeSelfContained(files));
  // Fusing a model's own Q/DQ changes its results, at times wrongly.
  bool quantized = false;
  ForEachNode(imported.graph, [&](const Node& node) {
    quantized |= node.Is("DequantizeLinear");
  });
  absl::StatusOr<OrtSession> session = OrtSession::Load(
      {contained.onnx},
      quantized ? OrtSession::Mode::kAsWritten : ModeFor(imported));
  // The runtime's optimizer fails on some valid models, such as those with a
  // batch norm in a subgraph. Unoptimized, they are as good a reference.
  if (!session.ok()) {
    session = OrtSession::Load({contained.onnx}, OrtSession::Mode::kAsWritten);
  }
  if (!session.ok()) {
    return ExplainLoadFailure(session.status().message(), imported);
  }
  StockModel model(*std::move(session), imported);
  for (const auto& [name, tensor] : contained.weights) {
    model.input_names_.push_back(name);
    model.weights_.push_back({tensor});
  }
  return model;
}

absl::StatusOr<StockModel> StockModel::LoadDelivered(const ModelFiles& files,
                                                     const Model& realized) {
  absl::StatusOr<OrtSession> session =
      OrtSession::Load(files, ModeFor(realized));
  if (!session.ok()) {
    return absl::InternalError(
        absl::StrCat("the quantized model does not load in ONNX Runtime: ",
                     session.status().message()));
  }
  return StockModel(*std::move(session), realized);
}

absl::StatusOr<Outputs> StockModel::Run(std::vector<Value> inputs) const {
  inputs.insert(inputs.end(), weights_.begin(), weights_.end());
  ASSIGN_OR_RETURN(const std::vector<Value> values,
                   session_.Run(input_names_, inputs));
  Outputs outputs;
  for (const Value& value : values) {
    ASSIGN_OR_RETURN(outputs.emplace_back(), TensorsIn(value));
  }
  return outputs;
}

}  // namespace quantd
