#ifndef QUANTD_SERVER_WORKER_PERFORM_H_
#define QUANTD_SERVER_WORKER_PERFORM_H_

#include <functional>

#include "absl/status/statusor.h"
#include "engine/tasks/admission.h"
#include "engine/tasks/quantize.h"
#include "engine/tasks/tasks.h"
#include "server/worker/worker.pb.h"

namespace quantd {

// The engine's entry points. Tests put scripts in their place.
struct Engine {
  decltype(&Quantize) quantize;
  decltype(&InspectModel) inspect;
  decltype(&CompareModels) compare;
  decltype(&SplitModel) split;
  decltype(&AdmitQuantize) admit_quantize;
  decltype(&AdmitCompare) admit_compare;
  decltype(&AdmitSplit) admit_split;
  decltype(&WarmUp) warm_up = [] {};
};

// Confines this process, which must have one thread, to the task's files.
absl::Status ConfineTo(const worker::Task& task);

// Runs a task in this process. `send_chunk` gets the files that it makes.
absl::StatusOr<server::Outcome> Perform(
    const Engine& engine, const worker::Task& task,
    std::function<void(const v1::Progress&)> on_progress,
    std::function<void(worker::Chunk)> send_chunk);

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_PERFORM_H_
