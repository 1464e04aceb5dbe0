#ifndef QUANTD_ENGINE_EVALUATE_STOCK_MODEL_H_
#define QUANTD_ENGINE_EVALUATE_STOCK_MODEL_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/model.h"
#include "engine/model_files.h"
#include "engine/runtime/ort_session.h"

namespace quantd {

// For each output of a model, the tensors in it: one, unless it is a container.
using Outputs = std::vector<std::vector<Tensor>>;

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
  // The very bytes that will be returned.
  static absl::StatusOr<StockModel> LoadDelivered(const ModelFiles& files,
                                                  const Model& realized);

  absl::StatusOr<Outputs> Run(std::vector<Value> inputs) const;

 private:
  StockModel(OrtSession session, const Model& model);

  OrtSession session_;
  std::vector<std::string> input_names_;
  std::vector<Value> weights_;  // Fed after the inputs.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_STOCK_MODEL_H_
