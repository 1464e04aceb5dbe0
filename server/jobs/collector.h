// Garbage collection.
#ifndef QUANTD_SERVER_JOBS_COLLECTOR_H_
#define QUANTD_SERVER_JOBS_COLLECTOR_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "server/jobs/job_queue.h"
#include "server/jobs/result_cache.h"
#include "server/options.h"
#include "server/store/blob_store.h"

namespace quantd {

// Removes ended jobs and unreferenced blobs that are past the retention, and
// then the oldest of them while the store is over its budget. Gives the bytes
// removed.
//
// It needs no lock against new jobs: whatever is about to refer to a blob first
// calls BlobStore::Keep, and no blob goes within the grace period after that.
absl::StatusOr<uint64_t> CollectGarbage(const ServerOptions& options,
                                        JobQueue& queue,
                                        const ResultCache& cache,
                                        ObjectStore& objects,
                                        const BlobStore& store,
                                        const absl::Notification& stop);

struct Collection {
  int64_t unix_seconds = 0;
  uint64_t kept_bytes = 0;
};

// By any server that shares the store. Zeros before the first.
absl::StatusOr<Collection> LastCollection(const ObjectStore& objects);

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_COLLECTOR_H_
