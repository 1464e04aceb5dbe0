// The engine's entry points beside the pipeline. tasks.proto describes each.
#ifndef QUANTD_ENGINE_TASKS_TASKS_H_
#define QUANTD_ENGINE_TASKS_TASKS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/host.h"
#include "engine/base/model_files.h"
#include "quantd/v1/tasks.pb.h"

namespace quantd {

absl::StatusOr<v1::InspectModelResponse> InspectModel(
    const v1::InspectModelRequest& request, const Host& host);

absl::StatusOr<v1::Report> CompareModels(
    const v1::CompareModelsRequest& request, const Host& host);

absl::StatusOr<std::vector<NamedModel>> SplitModel(
    const v1::SplitModelRequest& request, const Host& host);

// Has the libraries build their tables, which takes longer than a small job. It
// starts no thread, so the process may fork afterwards.
void WarmUp();

}  // namespace quantd

#endif  // QUANTD_ENGINE_TASKS_TASKS_H_
