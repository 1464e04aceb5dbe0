#ifndef QUANTD_ENGINE_LOWER_STAGE_DUMPS_H_
#define QUANTD_ENGINE_LOWER_STAGE_DUMPS_H_

#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "engine/base/model_files.h"
#include "engine/graph/model.h"
#include "engine/plan/plan.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// The graph after each stage, as standard ONNX that also runs. Unless it is
// enabled, it does nothing.
class StageDumps {
 public:
  explicit StageDumps(bool enabled) : enabled_(enabled) {}

  absl::Status Add(v1::Stage stage, const Model& model);

  // After partition each node's doc string gives its precision. After annotate
  // an Identity marks each tensor that gets a grid. Later the plan is
  // simulated.
  absl::Status Add(v1::Stage stage, const Model& model, const Plan& plan);

  std::vector<NamedModel> Take() { return std::move(dumps_); }

 private:
  bool enabled_;
  std::vector<NamedModel> dumps_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_STAGE_DUMPS_H_
