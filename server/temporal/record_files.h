#ifndef QUANTD_SERVER_TEMPORAL_RECORD_FILES_H_
#define QUANTD_SERVER_TEMPORAL_RECORD_FILES_H_

#include <cstddef>
#include <filesystem>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/jobs/job_queue.h"
#include "server/jobs/job_record.h"
#include "server/jobs/stand_ins.h"
#include "server/metrics.h"

namespace quantd {

// Job records on a volume that many servers share:
//
//   jobs/TENANT/ID/record   replaced whole, under a lock on it
//   queued/TENANT/ID        empty; there to be counted while the job is QUEUED
//
// Each job has a folder because a listing may miss a file that is being
// replaced. The methods are as in JobQueue. Thread-safe.
class RecordFiles {
 public:
  RecordFiles(std::filesystem::path data_folder, Metrics& metrics)
      : data_folder_(std::move(data_folder)), stand_ins_(metrics) {}

  absl::StatusOr<JobRecord> Add(const JobRecord& record) const;
  absl::StatusOr<JobRecord> Get(const JobKey& key) const;
  absl::StatusOr<JobRecord> Update(const JobKey& key,
                                   JobQueue::Change change) const;
  absl::Status Remove(const JobRecord& record) const;

  // In any order.
  absl::StatusOr<std::vector<JobRecord>> OfTenant(const Tenant& tenant) const;
  absl::StatusOr<std::vector<JobRecord>> All() const;

  size_t CountQueued(const Tenant& tenant) const;
  size_t CountQueued() const;
  // Undoes what crashes have done to those counts.
  absl::Status MendCounts() const;

 private:
  absl::StatusOr<std::vector<JobRecord>> GetEach(
      const std::vector<std::filesystem::path>& folders) const;
  std::filesystem::path RecordPath(const JobKey& key) const;
  void MarkQueued(const JobKey& key, bool queued) const;

  const std::filesystem::path data_folder_;
  mutable StandIns stand_ins_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_TEMPORAL_RECORD_FILES_H_
