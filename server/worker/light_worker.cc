#include "server/worker/light_worker.h"

#include "absl/status/status.h"

namespace quantd {

absl::StatusOr<server::Outcome> LightWorker::Run(
    const Tenant& tenant, const server::Work& work, Worker::Mode mode,
    absl::FunctionRef<bool()> still_wanted) {
  Lane& lane = mode == Worker::Mode::kCheck ? checks_ : others_;
  const Turns::Turn turn = lane.turns.Await(tenant, 1, still_wanted);
  if (!turn) return absl::CancelledError("the wait was given up");
  return lane.worker.Run(tenant, work, mode,
                         [&](const v1::Progress&) { return still_wanted(); });
}

}  // namespace quantd
