#include "server/jobs/stand_ins.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "google/protobuf/util/time_util.h"
#include "server/errors.h"
#include "server/logging.h"

namespace quantd {

JobRecord StandIns::For(const JobKey& key, int64_t create_nanos,
                        const absl::Status& cause) {
  const std::string message =
      absl::StrCat("the job's record cannot be read: ", cause.message());
  const absl::MutexLock lock(mutex_);
  const auto [found, is_new] = found_.try_emplace(key, TimestampNow());
  if (is_new) {
    LogJob(absl::LogSeverity::kError, key.tenant.name(), key.id, message);
    metrics_.damaged_records.Increment();
  }
  JobRecord record;
  record.set_tenant(key.tenant.name());
  v1::Job& job = *record.mutable_job();
  job.set_id(key.id);
  job.set_state(v1::JOB_STATE_FAILED);
  *job.mutable_error() = ToJobError(DataDamaged(message));
  *job.mutable_create_time() =
      google::protobuf::util::TimeUtil::NanosecondsToTimestamp(create_nanos);
  *job.mutable_end_time() = found->second;
  return record;
}

void StandIns::Forget(const JobKey& key) {
  const absl::MutexLock lock(mutex_);
  found_.erase(key);
}

}  // namespace quantd
