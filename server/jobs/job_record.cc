#include "server/jobs/job_record.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "google/protobuf/util/time_util.h"
#include "server/store/names.h"

namespace quantd {

namespace {

using google::protobuf::util::TimeUtil;

// Whether it is since 1970, and fits in 64 bits of nanoseconds.
bool IsTime(const google::protobuf::Timestamp& time) {
  return TimeUtil::IsTimestampValid(time) && time.seconds() >= 0 &&
         time.seconds() < 9'000'000'000;
}

bool IsCheckpoint(const std::pair<const std::string, v1::Digest>& entry) {
  return IsCheckpointName(entry.first) &&
         BlobKey::Parse(Tenant::Default(), entry.second).ok();
}

bool FitsItsState(const JobRecord& record) {
  const v1::Job& job = record.job();
  if (!IsTime(job.create_time()) || !IsTime(job.start_time()) ||
      !IsTime(job.end_time()) || HasEnded(record) != job.has_end_time()) {
    return false;
  }
  switch (job.state()) {
    case v1::JOB_STATE_QUEUED:
    case v1::JOB_STATE_RUNNING:
      return true;
    case v1::JOB_STATE_COMPLETED:
      return record.has_outcome() && !job.has_error();
    case v1::JOB_STATE_FAILED:
    case v1::JOB_STATE_CANCELLED:
      return job.error().code() != 0;
    default:
      return false;
  }
}

}  // namespace

absl::StatusOr<JobKey> JobKey::Parse(const Tenant& tenant,
                                     const std::string& id) {
  JobKey key = {tenant, id};
  if (!IsId(id)) {
    return key.NotFound();
  }
  return key;
}

absl::Status JobKey::NotFound() const {
  return absl::NotFoundError(absl::StrCat("there is no job '", id, "'"));
}

absl::StatusOr<JobRecord> ParseRecord(const JobKey& key,
                                      std::string_view bytes) {
  JobRecord record;
  if (record.ParseFromString(bytes) && record.tenant() == key.tenant.name() &&
      record.job().id() == key.id && IsId(record.incarnation()) &&
      IsSha256(record.work().sha256()) && ResultBlobs(record).ok() &&
      std::ranges::all_of(record.checkpoints(), IsCheckpoint) &&
      FitsItsState(record)) {
    return record;
  }
  return absl::DataLossError("its bytes are damaged");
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
      (old.stage() == progress.stage() && old.step() == progress.step() &&
       old.done() == progress.done() && old.total() == progress.total())) {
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
