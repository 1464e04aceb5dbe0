#ifndef QUANTD_ENGINE_METRICS_TASK_H_
#define QUANTD_ENGINE_METRICS_TASK_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/model.h"
#include "engine/metrics/detections.h"
#include "engine/metrics/output_layout.h"
#include "engine/metrics/requirement.h"
#include "engine/metrics/rows.h"
#include "engine/runtime/stock_model.h"
#include "engine/runtime/value.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

// What a model is for, and where its answers are.

// One sample in the float model.
struct Example {
  std::vector<Value> inputs;
  Outputs outputs;
  std::vector<int64_t> labels;
};

// An output that the task's metrics read.
struct TaskOutput {
  size_t place;
  // Of its class scores. Unset if each element is an answer, or a score.
  std::optional<int> axis;
  Scale scale = Scale::kLogits;
};

struct Task {
  v1::Task kind = v1::TASK_TENSOR;
  std::string reason;  // How it is known, for the report.
  std::vector<TaskOutput> outputs;
  // Whether the metrics may miss damage to those, since the evidence for the
  // task is weak or they hold more than it reads.
  bool is_doubtful = false;
  std::vector<Requirement> defaults;
  std::optional<DetectorLayout> detector;
  std::optional<size_t> token_input;  // Of a language model.
};

// The task that the options name, or else the one that the graph and the
// examples show. Refuses a named task that the outputs do not fit.
absl::StatusOr<Task> FindTask(const Model& model,
                              std::span<const OutputLayout> layouts,
                              std::span<const Example> examples,
                              const v1::Options& options);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METRICS_TASK_H_
