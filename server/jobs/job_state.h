// The life of a job:
//
//   QUEUED --> RUNNING --> COMPLETED or FAILED
//     |           |
//     +-----------+------> CANCELLED
#ifndef QUANTD_SERVER_JOBS_JOB_STATE_H_
#define QUANTD_SERVER_JOBS_JOB_STATE_H_

#include "quantd/v1/service.pb.h"

namespace quantd {

constexpr bool IsFinal(v1::JobState state) {
  return state == v1::JOB_STATE_COMPLETED || state == v1::JOB_STATE_FAILED ||
         state == v1::JOB_STATE_CANCELLED;
}

constexpr bool CanMove(v1::JobState from, v1::JobState to) {
  if (from == v1::JOB_STATE_QUEUED) {
    return to == v1::JOB_STATE_RUNNING || to == v1::JOB_STATE_CANCELLED;
  }
  return from == v1::JOB_STATE_RUNNING && IsFinal(to);
}

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_JOB_STATE_H_
