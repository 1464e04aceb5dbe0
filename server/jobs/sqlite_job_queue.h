#ifndef QUANTD_SERVER_JOBS_SQLITE_JOB_QUEUE_H_
#define QUANTD_SERVER_JOBS_SQLITE_JOB_QUEUE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "server/jobs/job_queue.h"
#include "server/metrics.h"
#include "server/options.h"

namespace quantd {

// The queue of a single server, in its data folder. A free worker goes to the
// tenant that has the fewest, and each tenant's jobs start in order.
absl::StatusOr<std::unique_ptr<JobQueue>> OpenSqliteJobQueue(
    const ServerOptions& options, Metrics& metrics);

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_SQLITE_JOB_QUEUE_H_
