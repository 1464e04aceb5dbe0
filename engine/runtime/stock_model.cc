#include "engine/runtime/stock_model.h"

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "engine/onnx/node_list.h"
#include "engine/onnx/shared_draws.h"

namespace quantd {
namespace {

constexpr size_t kMaxOptimizedNodes = 20'000;

// Asking for the optimized graph takes two more copies of the weights.
constexpr size_t kMaxListedBytes = 512 << 20;

using Mode = OrtSession::Mode;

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

size_t BytesIn(const Outputs& outputs) {
  size_t bytes = 0;
  for (const std::vector<Tensor>& output : outputs) {
    for (const Tensor& tensor : output) bytes += tensor.bytes().size();
  }
  return bytes;
}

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

absl::StatusOr<StockModel> StockModel::Load(const ModelFiles& files,
                                            const Model& model, Mode mode,
                                            bool list_nodes) {
  if (!IsOptimized(model)) mode = Mode::kAsWritten;
  list_nodes &=
      mode != Mode::kAsWritten && files.TotalBytes() <= kMaxListedBytes;
  SharedBytes optimized;
  ASSIGN_OR_RETURN(
      OrtSession session,
      OrtSession::Load(files, mode, list_nodes ? &optimized : nullptr));
  bool draws = false;
  ForEachNode(model.graph,
              [&](const Node& node) { draws |= HasSharedDraws(node.op); });
  if (draws) {
    ASSIGN_OR_RETURN(
        session,
        OrtSession::Load({SharedBytes(WithSharedDraws(files.onnx.view())),
                          files.external_data},
                         mode));
  }
  StockModel loaded(std::move(session), model);
  loaded.optimized_nodes_ = ListNodes(optimized.view());
  return loaded;
}

void StockModel::Feed(const SelfContainedModel& contained) {
  for (const auto& [name, tensor] : contained.weights) {
    input_names_.push_back(name);
    weights_.push_back({tensor});
  }
}

absl::StatusOr<StockModel> StockModel::LoadOriginal(const ModelFiles& files,
                                                    const Model& imported) {
  ASSIGN_OR_RETURN(const SelfContainedModel contained,
                   MakeSelfContained(files));
  // Fusing a model's own Q/DQ changes its results, at times wrongly. So does
  // changing the layout of a FusedConv that has an addend.
  bool as_written = false;
  ForEachNode(imported.graph, [&](const Node& node) {
    as_written |=
        node.Is("DequantizeLinear") ||
        (node.IsRuntimeOperator("FusedConv") && !node.Input(3).empty());
  });
  absl::StatusOr<StockModel> model =
      Load(contained.files, imported,
           as_written ? Mode::kAsWritten : Mode::kStock, /*list_nodes=*/false);
  // The runtime's optimizer fails on some valid models, such as those with a
  // batch norm in a subgraph. Unoptimized, they are as good a reference.
  if (!model.ok()) {
    model = Load(contained.files, imported, Mode::kAsWritten,
                 /*list_nodes=*/false);
  }
  if (!model.ok()) {
    return ExplainLoadFailure(model.status().message(), imported);
  }
  model->Feed(contained);
  if (IsOptimized(imported) && (as_written || !contained.weights.empty())) {
    model->files_to_time_ = files;
  }
  return model;
}

absl::StatusOr<StockModel> StockModel::LoadForProbing(const ModelFiles& files,
                                                      const Model& imported) {
  ASSIGN_OR_RETURN(const SelfContainedModel contained,
                   MakeSelfContained(files, LargeWeights::kInputs));
  absl::StatusOr<StockModel> model =
      Load(contained.files, imported, Mode::kAsWritten, /*list_nodes=*/false);
  // Some operators have a kernel only for constants, or once they are fused.
  if (!model.ok()) return LoadOriginal(files, imported);
  model->Feed(contained);
  return model;
}

absl::StatusOr<StockModel> StockModel::LoadDelivered(const ModelFiles& files,
                                                     const Model& realized,
                                                     Mode mode) {
  absl::StatusOr<StockModel> model =
      Load(files, realized, mode, /*list_nodes=*/true);
  if (!model.ok()) {
    return absl::InternalError(
        absl::StrCat("the quantized model does not load in ONNX Runtime: ",
                     model.status().message()));
  }
  model->is_delivered_ = true;
  return model;
}

absl::StatusOr<StockModel> StockModel::LoadCandidate(const ModelFiles& files,
                                                     const Model& imported,
                                                     const Model& reference) {
  ASSIGN_OR_RETURN(const SelfContainedModel contained,
                   MakeSelfContained(files));
  absl::StatusOr<StockModel> model =
      Load(contained.files, imported, Mode::kStock, /*list_nodes=*/true);
  if (!model.ok()) {
    return ExplainLoadFailure(model.status().message(), imported);
  }
  std::ranges::transform(reference.graph.inputs, model->input_names_.begin(),
                         &Port::name);
  model->Feed(contained);
  if (IsOptimized(imported) && !contained.weights.empty()) {
    model->files_to_time_ = files;
  }
  const std::vector<Port>& outputs = imported.graph.outputs;
  for (const Port& output : reference.graph.outputs) {
    model->output_order_.push_back(
        std::ranges::find(outputs, output.name, &Port::name) - outputs.begin());
  }
  return model;
}

absl::StatusOr<StockModel> StockModel::ForTiming() const {
  StockModel timed = *this;
  if (!files_to_time_) return timed;
  ASSIGN_OR_RETURN(
      const SelfContainedModel contained,
      MakeSelfContained(*files_to_time_, LargeWeights::kConstants));
  ASSIGN_OR_RETURN(timed.session_,
                   OrtSession::Load(contained.files, Mode::kStock));
  timed.input_names_.resize(input_names_.size() - weights_.size());
  timed.weights_.clear();
  timed.files_to_time_.reset();
  return timed;
}

absl::StatusOr<Outputs> StockModel::Run(std::vector<Value> inputs) const {
  inputs.insert(inputs.end(), weights_.begin(), weights_.end());
  const absl::StatusOr<std::vector<Value>> values =
      session_.Run(input_names_, inputs);
  if (!values.ok() && is_delivered_) {
    return absl::InternalError(
        absl::StrCat("the quantized model fails in ONNX Runtime: ",
                     values.status().message()));
  }
  RETURN_IF_ERROR(values.status());
  Outputs outputs;
  for (size_t i = 0; i < values->size(); ++i) {
    ASSIGN_OR_RETURN(
        outputs.emplace_back(),
        TensorsIn((*values)[output_order_.empty() ? i : output_order_[i]]));
  }
  return outputs;
}

}  // namespace quantd
