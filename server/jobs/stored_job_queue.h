#ifndef QUANTD_SERVER_JOBS_STORED_JOB_QUEUE_H_
#define QUANTD_SERVER_JOBS_STORED_JOB_QUEUE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "server/jobs/dispatcher.h"
#include "server/jobs/job_queue.h"
#include "server/metrics.h"
#include "server/options.h"
#include "server/store/object_store.h"

namespace quantd {

// The queue of a cluster, or of a server on a bucket. The records in the store
// are the truth, and the dispatcher has one activity for each unfinished job.
absl::StatusOr<std::unique_ptr<JobQueue>> OpenStoredJobQueue(
    const ServerOptions& options, ObjectStore& objects,
    std::unique_ptr<Dispatcher> dispatcher, Metrics& metrics);

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_STORED_JOB_QUEUE_H_
