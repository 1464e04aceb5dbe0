// Turns job records into what the job RPCs answer.
#ifndef QUANTD_SERVER_RPC_JOB_ANSWERS_H_
#define QUANTD_SERVER_RPC_JOB_ANSWERS_H_

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "quantd/v1/service.pb.h"
#include "server/jobs/job_queue.h"
#include "server/store/blob_store.h"
#include "server/work.pb.h"

namespace quantd {

// The largest request or answer. Larger models travel as blobs.
inline constexpr int kMaxRpcMessageBytes = 1 << 30;

// Of a request or a record.
template <typename Message>
uint64_t InlineLimit(const Message& message) {
  if (!message.has_max_inline_bytes()) return 3 << 20;
  return std::min<uint64_t>(message.max_inline_bytes(), kMaxRpcMessageBytes);
}

// What an ended job gave, or its error.
absl::StatusOr<server::Outcome> OutcomeOf(const BlobStore& store,
                                          const JobRecord& ended);

// Gives the status of reading a job's result, with DataLoss for a blob that is
// gone: NotFound would say that there is no such job.
absl::Status AboutResult(const absl::Status& status);

// Fills in `job`, a field of `answer`, with as much of its result's data as
// fits.
absl::Status DescribeJob(const BlobStore& store, const JobRecord& record,
                         const google::protobuf::Message& answer, v1::Job& job);

// NotFound for a hidden job too.
absl::StatusOr<JobRecord> FindJob(JobQueue& queue, const Tenant& tenant,
                                  const std::string& id);

absl::StatusOr<v1::ListJobsResponse> ListPage(
    JobQueue& queue, const Tenant& tenant, const v1::ListJobsRequest& request);

}  // namespace quantd

#endif  // QUANTD_SERVER_RPC_JOB_ANSWERS_H_
