#ifndef QUANTD_ENGINE_METRICS_CRITERIA_H_
#define QUANTD_ENGINE_METRICS_CRITERIA_H_

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/model.h"
#include "engine/metrics/output_layout.h"
#include "engine/metrics/requirement.h"
#include "engine/metrics/task.h"
#include "quantd/v1/options.pb.h"
#include "quantd/v1/plan.pb.h"

namespace quantd {

// What an output must reach if no task says more. It only catches ruin.
inline constexpr double kRuinedSqnrDb = 10;

// What a model is judged by.
struct Criteria {
  // There must be an example. `are_random` says that the model will be judged
  // on random inputs.
  static absl::StatusOr<Criteria> Of(const Model& reference,
                                     std::span<const Example> examples,
                                     bool are_random,
                                     const v1::Options& options);

  // Null unless the task's metrics read that output.
  const TaskOutput* InTask(size_t output) const;

  v1::Options options;
  std::vector<OutputLayout> outputs;
  Task task;
  std::optional<MaskInput> mask_input;
  // But for tolerances, max_drop and max_size.
  std::vector<Requirement> requirements;
  // Whether the outputs that those leave unchecked must reach kRuinedSqnrDb.
  bool has_floor = false;
  // Whether the figures go into a report. Else only a search reads them.
  bool is_final = false;
  bool has_random_inputs = false;
  // How the same model did on real samples, if that is known.
  std::optional<v1::CheckedModel> known;
};

// Whether the user has set a bound that a search may have to work for.
bool HasBudget(const v1::Options& options);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METRICS_CRITERIA_H_
