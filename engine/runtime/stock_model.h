#ifndef QUANTD_ENGINE_RUNTIME_STOCK_MODEL_H_
#define QUANTD_ENGINE_RUNTIME_STOCK_MODEL_H_

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/model_files.h"
#include "engine/graph/model.h"
#include "engine/onnx/self_contained.h"
#include "engine/runtime/ort_session.h"

namespace quantd {

// For each output of a model, the tensors in it: one, unless it is a container.
using Outputs = std::vector<std::vector<Tensor>>;

size_t BytesIn(const Outputs& outputs);

// A model file in ONNX Runtime at its default settings. The headline figures
// come from two of these, so that no mistake in the engine can hide.
// Thread-safe.
class StockModel {
 public:
  // Whether the runtime is left to optimize a model. Its optimizer takes time
  // quadratic in the nodes, so a huge graph runs as it is written.
  static bool IsOptimized(const Model& model);

  // The user's model. If it does not load, the error names the operator at
  // fault, from `imported`.
  static absl::StatusOr<StockModel> LoadOriginal(const ModelFiles& files,
                                                 const Model& imported);
  // The same for a few runs: it copies no external weights and optimizes
  // nothing, so it loads at once and runs slowly.
  static absl::StatusOr<StockModel> LoadForProbing(const ModelFiles& files,
                                                   const Model& imported);
  // The very bytes that will be returned. Their failures are internal errors.
  static absl::StatusOr<StockModel> LoadDelivered(const ModelFiles& files,
                                                  const Model& realized,
                                                  OrtSession::Mode mode);

  // A user's model that is to be measured against `reference`. It then takes
  // and gives values in that model's order. Their interfaces must agree.
  static absl::StatusOr<StockModel> LoadCandidate(const ModelFiles& files,
                                                  const Model& imported,
                                                  const Model& reference);

  absl::StatusOr<Outputs> Run(std::vector<Value> inputs) const;

  // A user's model may be loaded in a way that saves memory or is more exact,
  // but is slower. This gives it as the user would load it.
  absl::StatusOr<StockModel> ForTiming() const;
  // The bytes that ForTiming has to load again.
  uint64_t BytesToTime() const {
    return files_to_time_ ? files_to_time_->TotalBytes() : 0;
  }

  // The nodes that the runtime made of a delivered model or a candidate. Empty
  // if it fused nothing, or if the model is too large to ask.
  const std::vector<Node>& optimized_nodes() const { return optimized_nodes_; }

 private:
  StockModel(OrtSession session, const Model& model);

  static absl::StatusOr<StockModel> Load(const ModelFiles& files,
                                         const Model& model,
                                         OrtSession::Mode mode,
                                         bool list_nodes);
  void Feed(const SelfContainedModel& contained);

  OrtSession session_;
  std::vector<std::string> input_names_;
  std::vector<Value> weights_;  // Fed after the inputs.
  std::vector<size_t> output_order_;
  std::vector<Node> optimized_nodes_;
  std::optional<ModelFiles> files_to_time_;
  bool is_delivered_ = false;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_STOCK_MODEL_H_
