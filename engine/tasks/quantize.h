// The engine's main entry point: a model and batches in, a model and a report
// out.
#ifndef QUANTD_ENGINE_TASKS_QUANTIZE_H_
#define QUANTD_ENGINE_TASKS_QUANTIZE_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/host.h"
#include "engine/base/model_files.h"
#include "engine/plan/plan_file.h"
#include "quantd/v1/report.pb.h"
#include "quantd/v1/tasks.pb.h"

namespace quantd {

// As in v1::QuantizeModelResponse.
struct QuantizeResult {
  v1::Report report;
  std::optional<ModelFiles> model;  // Absent if the verdict did not pass.
  // In its place for a folder: the files that are new, by their paths.
  std::map<std::string, SharedBytes> new_files;
  v1::Folder kept_files;
  PlanFiles plan;
  std::vector<NamedModel> parts;
  std::vector<NamedModel> stages;
  std::vector<v1::SamplePlace> evaluated;
};

absl::StatusOr<QuantizeResult> Quantize(const v1::QuantizeModelRequest& request,
                                        const Host& host);

}  // namespace quantd

#endif  // QUANTD_ENGINE_TASKS_QUANTIZE_H_
