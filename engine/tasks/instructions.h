#ifndef QUANTD_ENGINE_TASKS_INSTRUCTIONS_H_
#define QUANTD_ENGINE_TASKS_INSTRUCTIONS_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "engine/data/datasets.h"
#include "engine/graph/model.h"
#include "quantd/v1/tasks.pb.h"

namespace quantd {

// What a request asks for: its options, joined with its plan if it has one.
struct Instructions {
  static absl::StatusOr<Instructions> Read(
      const v1::QuantizeModelRequest& request, const BlobOpener& open_blob);

  // Loads the model at the opset that the options need. For a GPU, one that is
  // float16 gives them that dtype_float.
  absl::StatusOr<Source> Load(const v1::Model& model,
                              const BlobOpener& open_blob);

  // Turns on what even the preset fast needs for this model.
  void AdaptTo(const v1::QuantizeModelRequest& request, const Model& prepared);

  bool calibrates() const;

  // The request must outlive the result.
  DataSources SourcesOf(const v1::QuantizeModelRequest& request,
                        const Model& prepared) const;

  v1::Options options;  // Resolved.
  std::optional<v1::Plan> plan;
  SharedBytes refined_weights;  // The plan's side file, or empty.
  std::string plan_name;        // For messages.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_TASKS_INSTRUCTIONS_H_
