#include "server/jobs/job_record.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "google/protobuf/util/time_util.h"

namespace quantd {

using google::protobuf::util::TimeUtil;

absl::StatusOr<JobKey> JobKey::Parse(const Tenant& tenant,
                                     const std::string& id) {
  JobKey key = {tenant, id};
  if (id.size() != 32 ||
      id.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return key.NotFound();
  }
  return key;
}

absl::Status JobKey::NotFound() const {
  return absl::NotFoundError(absl::StrCat("there is no job '", id, "'"));
}

absl::StatusOr<JobRecord> ParseRecord(std::string_view bytes) {
  JobRecord record;
  if (!record.ParseFromString(bytes) || !Tenant::Named(record.tenant()).ok() ||
      !JobKey::Parse(Tenant::Default(), record.job().id()).ok()) {
    return absl::InternalError("the record of a job is damaged");
  }
  return record;
}

JobKey KeyOf(const JobRecord& record) {
  return {*Tenant::Named(record.tenant()), record.job().id()};
}

JobPosition PositionOf(const JobRecord& record) {
  return {TimeUtil::TimestampToNanoseconds(record.job().create_time()),
          record.job().id()};
}

bool HasEnded(const JobRecord& record) {
  return record.job().state() != v1::JOB_STATE_QUEUED &&
         record.job().state() != v1::JOB_STATE_RUNNING;
}

bool IsStillHeld(const JobRecord& now, const JobRecord& held) {
  return !HasEnded(now) && now.incarnation() == held.incarnation() &&
         now.job().attempts() == held.job().attempts();
}

bool SetProgress(JobRecord& record, const v1::Progress& progress) {
  const v1::Progress& old = record.job().progress();
  if (record.job().state() != v1::JOB_STATE_RUNNING ||
      (old.stage() == progress.stage() && old.done() == progress.done() &&
       old.total() == progress.total())) {
    return false;
  }
  *record.mutable_job()->mutable_progress() = progress;
  return true;
}

absl::StatusOr<std::vector<BlobKey>> ResultBlobs(const JobRecord& record) {
  std::vector<BlobKey> blobs;
  if (!record.has_outcome()) return blobs;
  const Tenant tenant = KeyOf(record).tenant;
  ASSIGN_OR_RETURN(const BlobKey outcome,
                   BlobKey::Parse(tenant, record.outcome()));
  blobs.push_back(outcome);
  for (const v1::Digest& digest : record.outputs()) {
    ASSIGN_OR_RETURN(const BlobKey output, BlobKey::Parse(tenant, digest));
    blobs.push_back(output);
  }
  return blobs;
}

// TimeUtil::GetCurrentTime() would drop the fraction of the second.
google::protobuf::Timestamp TimestampNow() {
  return TimeUtil::NanosecondsToTimestamp(absl::GetCurrentTimeNanos());
}

absl::Time ToTime(const google::protobuf::Timestamp& timestamp) {
  return absl::FromUnixNanos(TimeUtil::TimestampToNanoseconds(timestamp));
}

}  // namespace quantd
