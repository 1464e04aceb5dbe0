// Quick checks of a request, which run no model. Each finds some of the faults
// that the task itself would, and otherwise gives about how many bytes of
// memory the task will need, mapped files aside.
#ifndef QUANTD_ENGINE_TASKS_ADMISSION_H_
#define QUANTD_ENGINE_TASKS_ADMISSION_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "engine/base/host.h"
#include "quantd/v1/tasks.pb.h"

namespace quantd {

absl::StatusOr<uint64_t> AdmitQuantize(const v1::QuantizeModelRequest& request,
                                       const Host& host);

absl::StatusOr<uint64_t> AdmitCompare(const v1::CompareModelsRequest& request,
                                      const Host& host);

absl::StatusOr<uint64_t> AdmitSplit(const v1::SplitModelRequest& request,
                                    const Host& host);

}  // namespace quantd

#endif  // QUANTD_ENGINE_TASKS_ADMISSION_H_
