#ifndef QUANTD_SERVER_TEMPORAL_TEMPORAL_JOB_QUEUE_H_
#define QUANTD_SERVER_TEMPORAL_TEMPORAL_JOB_QUEUE_H_

#include <memory>

#include "server/jobs/job_queue.h"
#include "server/metrics.h"
#include "server/options.h"

namespace quantd {

// The queue of a cluster. The records in the shared data folder are the truth.
// Temporal has one activity for each unfinished job, and decides which worker
// holds it. It learns tenants' names and jobs' ids, and nothing else.
std::unique_ptr<JobQueue> ConnectTemporalJobQueue(const ServerOptions& options,
                                                  Metrics& metrics);

}  // namespace quantd

#endif  // QUANTD_SERVER_TEMPORAL_TEMPORAL_JOB_QUEUE_H_
