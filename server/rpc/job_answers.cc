#include "server/rpc/job_answers.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/errors.h"
#include "server/store/inline_blobs.h"
#include "server/store/message_blobs.h"
#include "server/summary.h"

namespace quantd {
namespace {

constexpr uint32_t kDefaultPageSize = 50;
constexpr uint32_t kMaxPageSize = 1000;
// A page ends early rather than pass the 4 MiB that a stock client receives.
constexpr size_t kMaxPageBytes = 3 << 20;

std::string PageToken(const JobPosition& last) {
  return absl::StrCat(last.create_nanos, "-", last.id);
}

absl::StatusOr<JobPosition> ParsePageToken(const Tenant& tenant,
                                           const std::string& token) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(token, absl::MaxSplits('-', 1));
  JobPosition last = {.id = parts.second};
  if (absl::SimpleAtoi(parts.first, &last.create_nanos) &&
      JobKey::Parse(tenant, last.id).ok()) {
    return last;
  }
  return absl::InvalidArgumentError(
      "page_token is not the next_page_token of an earlier answer");
}

}  // namespace

absl::Status AboutResult(const absl::Status& status) {
  if (!IsLost(status)) return status;
  return DataDamaged(absl::StrCat("the job's result is lost: ",
                                  status.message(), "; submit the job again"));
}

absl::StatusOr<server::Outcome> OutcomeOf(const BlobStore& store,
                                          const JobRecord& ended) {
  if (ended.job().has_error()) return ToStatus(ended.job().error());
  server::Outcome outcome;
  RETURN_IF_ERROR(AboutResult(
      ReadMessage(store, KeyOf(ended).tenant, ended.outcome(), outcome)));
  if (outcome.has_quantize()) {
    outcome.mutable_quantize()->set_job_id(ended.job().id());
    AddSummary(*outcome.mutable_quantize()->mutable_report());
  } else if (outcome.has_compare()) {
    AddSummary(*outcome.mutable_compare()->mutable_report());
  }
  return outcome;
}

absl::Status DescribeJob(const BlobStore& store, const JobRecord& record,
                         const google::protobuf::Message& answer,
                         v1::Job& job) {
  job = record.job();
  if (job.state() != v1::JOB_STATE_COMPLETED) return absl::OkStatus();
  ASSIGN_OR_RETURN(server::Outcome outcome, OutcomeOf(store, record));
  *job.mutable_result() = std::move(*outcome.mutable_quantize());
  return AboutResult(InlineBlobs(store, KeyOf(record).tenant,
                                 InlineLimit(record), answer,
                                 *job.mutable_result()));
}

absl::StatusOr<JobRecord> FindJob(JobQueue& queue, const Tenant& tenant,
                                  const std::string& id) {
  ASSIGN_OR_RETURN(const JobKey key, JobKey::Parse(tenant, id));
  ASSIGN_OR_RETURN(JobRecord record, queue.Get(key));
  if (record.hidden()) return key.NotFound();
  return record;
}

absl::StatusOr<v1::ListJobsResponse> ListPage(
    JobQueue& queue, const Tenant& tenant, const v1::ListJobsRequest& request) {
  if (!v1::JobState_IsValid(request.state())) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no job state ", request.state()));
  }
  const uint32_t page_size = request.page_size() == 0
                                 ? kDefaultPageSize
                                 : std::min(request.page_size(), kMaxPageSize);
  // One more shows whether there is another page.
  JobFilter filter = {.state = request.state(), .limit = page_size + 1};
  if (!request.page_token().empty()) {
    ASSIGN_OR_RETURN(filter.before,
                     ParsePageToken(tenant, request.page_token()));
  }
  ASSIGN_OR_RETURN(const std::vector<JobRecord> records,
                   queue.List(tenant, filter));
  v1::ListJobsResponse page;
  size_t bytes = 0;
  for (size_t i = 0; i < records.size(); ++i) {
    if (i == page_size || bytes > kMaxPageBytes) {
      page.set_next_page_token(PageToken(PositionOf(records[i - 1])));
      break;
    }
    *page.add_jobs() = records[i].job();
    bytes += records[i].job().ByteSizeLong();
  }
  return page;
}

}  // namespace quantd
