// A job's record, and what can be read from it alone.
#ifndef QUANTD_SERVER_JOBS_JOB_RECORD_H_
#define QUANTD_SERVER_JOBS_JOB_RECORD_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/jobs/record.pb.h"
#include "server/store/blob_key.h"
#include "server/tenant.h"

namespace quantd {

using server::JobRecord;

// Its id is safe to use as a file's name.
struct JobKey {
  // NotFound for what cannot be an id.
  static absl::StatusOr<JobKey> Parse(const Tenant& tenant,
                                      const std::string& id);

  absl::Status NotFound() const;
  auto operator<=>(const JobKey&) const = default;

  Tenant tenant;
  std::string id;
};

// A job's place in the order of submission.
struct JobPosition {
  auto operator<=>(const JobPosition&) const = default;

  int64_t create_nanos = 0;
  std::string id;
};

// Checks that the bytes are the record of this job, and what the functions
// below rely on.
absl::StatusOr<JobRecord> ParseRecord(const JobKey& key,
                                      std::string_view bytes);

JobKey KeyOf(const JobRecord& record);
JobPosition PositionOf(const JobRecord& record);

bool HasEnded(const JobRecord& record);

// Whether the job has neither ended nor started again since it was `held`.
bool IsStillHeld(const JobRecord& now, const JobRecord& held);

// Gives a running job the progress, and returns whether that is news.
bool SetProgress(JobRecord& record, const v1::Progress& progress);

// The outcome and the outputs of a completed job.
absl::StatusOr<std::vector<BlobKey>> ResultBlobs(const JobRecord& record);

google::protobuf::Timestamp TimestampNow();
absl::Time ToTime(const google::protobuf::Timestamp& timestamp);

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_JOB_RECORD_H_
