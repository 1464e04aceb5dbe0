#ifndef QUANTD_SERVER_WORKER_ATTEMPT_H_
#define QUANTD_SERVER_WORKER_ATTEMPT_H_

#include <filesystem>

#include "absl/status/statusor.h"
#include "server/jobs/job_record.h"
#include "server/jobs/lifecycle.h"
#include "server/metrics.h"
#include "server/store/blob_store.h"
#include "server/worker/worker.h"

namespace quantd {

// One run of a job: fetches its inputs, has a worker do the work, and stores
// what that makes. While the store is out of reach it waits, for as long as the
// heartbeat lets it.
struct Attempt {
  // Gives the result, as for SetResult, but without its cache key.
  absl::StatusOr<JobRecord> Run();

  const JobRecord& job;
  Worker& worker;
  Worker::Heartbeat heartbeat;
  BlobStore& store;
  Lifecycle& lifecycle;
  Metrics& metrics;
  std::filesystem::path scratch_folder;
  // Whether no other node sees that folder.
  bool scratch_is_local = false;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_ATTEMPT_H_
