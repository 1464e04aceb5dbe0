#ifndef QUANTD_SERVER_JOBS_JOB_INDEX_H_
#define QUANTD_SERVER_JOBS_JOB_INDEX_H_

#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/jobs/job_record.h"
#include "server/store/object_store.h"

namespace quantd {

// Lets a page of jobs be found without reading the others' records. A job gets
//
//   listed/TENANT/TIME-ID-STATE
//
// with the state 0 before its record is stored, and another when it has ended.
// TIME counts down, since a store lists in ascending order alone. Only the
// record is the truth. Thread-safe.
class JobIndex {
 public:
  struct Entry {
    Tenant tenant;
    JobPosition position;
    std::set<v1::JobState> states;
    absl::Time modified;
  };

  explicit JobIndex(ObjectStore& objects) : objects_(objects) {}

  // The state that a job is to have an entry for.
  static v1::JobState StateOf(const JobRecord& record) {
    return HasEnded(record) ? record.job().state() : v1::JOB_STATE_UNSPECIFIED;
  }

  absl::Status Add(const Tenant& tenant, const JobPosition& position,
                   v1::JobState state) const;
  void Remove(const Entry& entry) const;

  // The jobs before a position, the newest first, from a listing of `names`
  // keys. None means that there are no more.
  absl::StatusOr<std::vector<Entry>> Before(const Tenant& tenant,
                                            const JobPosition& position,
                                            size_t names) const;
  absl::StatusOr<std::vector<Entry>> All() const;

 private:
  ObjectStore& objects_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_JOB_INDEX_H_
