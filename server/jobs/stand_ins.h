#ifndef QUANTD_SERVER_JOBS_STAND_INS_H_
#define QUANTD_SERVER_JOBS_STAND_INS_H_

#include <cstdint>
#include <map>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "server/jobs/job_record.h"
#include "server/metrics.h"

namespace quantd {

// Puts a FAILED job in the place of a record that cannot be read, so that it is
// listed, deleted and collected like any other. What is stored stays as it is
// until then. Thread-safe.
class StandIns {
 public:
  explicit StandIns(Metrics& metrics) : metrics_(metrics) {}

  // The first call for a key logs and counts it, and is when the job ended.
  JobRecord For(const JobKey& key, int64_t create_nanos,
                const absl::Status& cause);

  // For a job that has been removed.
  void Forget(const JobKey& key);

 private:
  Metrics& metrics_;
  absl::Mutex mutex_;
  std::map<JobKey, google::protobuf::Timestamp> found_ ABSL_GUARDED_BY(mutex_);
};

inline bool IsStandIn(const JobRecord& record) {
  return record.incarnation().empty();
}

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_STAND_INS_H_
