#include "engine/metrics/criteria.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "engine/base/invalid.h"

namespace quantd {
namespace {

bool Has(v1::Task task, const Requirement& requirement) {
  const std::vector<v1::Task>& tasks =
      FindMetricName(requirement.metric)->tasks;
  return tasks.empty() || std::ranges::count(tasks, task) > 0;
}

// Who bounds a task's metric has said what the task is.
absl::StatusOr<Task> TaskWithMetrics(const Model& model,
                                     std::span<const Example> examples,
                                     const Criteria& criteria) {
  v1::Options options = criteria.options;
  const bool is_named = options.has_task() && options.task() != v1::TASK_AUTO;
  if (criteria.has_random_inputs && !is_named) {
    options.set_task(v1::TASK_TENSOR);
  }
  ASSIGN_OR_RETURN(Task task,
                   FindTask(model, criteria.outputs, examples, options));
  if (criteria.has_random_inputs && !is_named) {
    task.reason = "random inputs say nothing of the task";
  }
  for (const Requirement& requirement : criteria.requirements) {
    if (Has(task.kind, requirement)) continue;
    const v1::Task needed = FindMetricName(requirement.metric)->tasks[0];
    if (is_named || options.task() > v1::TASK_TENSOR) {
      return Invalid("option require bounds ", requirement.metric,
                     ", a metric of the task ", TaskWord(needed),
                     ", but the task is ", TaskWord(task.kind));
    }
    options.set_task(needed);
    ASSIGN_OR_RETURN(task, FindTask(model, criteria.outputs, examples, options),
                     _.SetPrepend() << "for " << requirement.Text() << ", ");
  }
  return task;
}

}  // namespace

absl::StatusOr<Criteria> Criteria::Of(const Model& reference,
                                      std::span<const Example> examples,
                                      bool are_random,
                                      const v1::Options& options) {
  Criteria criteria{.options = options,
                    .outputs = FindOutputLayouts(reference),
                    .mask_input = FindMaskInput(reference),
                    .has_random_inputs = are_random};
  for (OutputLayout& output : criteria.outputs) {
    output.is_state &=
        std::ranges::count(options.task_outputs().values(), output.name) == 0;
  }
  std::vector<Requirement>& requirements = criteria.requirements;
  for (const std::string& text : options.require().values()) {
    ASSIGN_OR_RETURN(requirements.emplace_back(), Requirement::Parse(text));
  }
  ASSIGN_OR_RETURN(criteria.task,
                   TaskWithMetrics(reference, examples, criteria));
  if (options.has_min_sqnr()) {
    requirements.push_back({"sqnr_db", true, options.min_sqnr()});
  }
  criteria.has_floor =
      !options.min_sqnr_off() &&
      std::ranges::none_of(requirements, [](const Requirement& requirement) {
        return requirement.metric == "sqnr_db" && requirement.is_least;
      });
  const bool bounds_task =
      std::ranges::any_of(requirements, [](const Requirement& requirement) {
        const MetricName& name = *FindMetricName(requirement.metric);
        return !name.tasks.empty() && !name.is_narrow;
      });
  Task& task = criteria.task;
  if (bounds_task) {
    task.is_doubtful = task.detector && task.detector->has_other_columns;
  } else if (options.has_max_drop()) {
    task.is_doubtful = true;
  } else if (criteria.has_floor) {
    for (const Requirement& usual : task.defaults) {
      if (std::ranges::count(requirements, usual.metric,
                             &Requirement::metric) == 0) {
        requirements.push_back(usual);
      }
    }
  }
  return criteria;
}

const TaskOutput* Criteria::InTask(size_t output) const {
  const auto found =
      std::ranges::find(task.outputs, output, &TaskOutput::place);
  return found == task.outputs.end() ? nullptr : &*found;
}

bool HasBudget(const v1::Options& options) {
  return options.has_max_drop() || options.min_sqnr() > kRuinedSqnrDb ||
         std::ranges::any_of(
             options.require().values(), [](const std::string& text) {
               const auto requirement = Requirement::Parse(text);
               return requirement.ok() &&
                      FindMetricName(requirement->metric)->exponent > 0;
             });
}

}  // namespace quantd
