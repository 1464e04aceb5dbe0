#ifndef QUANTD_SERVER_RPC_BACKEND_H_
#define QUANTD_SERVER_RPC_BACKEND_H_

#include "server/jobs/intake.h"
#include "server/jobs/job_queue.h"
#include "server/jobs/lifecycle.h"
#include "server/metrics.h"
#include "server/rpc/gate.h"
#include "server/store/blob_store.h"

namespace quantd {

// What the RPCs call on.
struct Backend {
  Gate& gate;
  Intake& intake;
  Lifecycle& lifecycle;
  JobQueue& queue;
  BlobStore& store;
  Metrics& metrics;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_RPC_BACKEND_H_
