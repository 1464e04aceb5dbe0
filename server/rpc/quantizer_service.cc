#include "server/rpc/quantizer_service.h"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/errors.h"
#include "server/jobs/stand_ins.h"
#include "server/rpc/job_answers.h"
#include "server/store/blob_key.h"
#include "server/store/folder_blobs.h"
#include "server/store/inline_blobs.h"
#include "server/summary.h"
#include "server/wire_text.h"

namespace quantd {
namespace {

constexpr std::string_view kDownloadBlob = "DownloadBlob";
constexpr size_t kDownloadChunkBytes = 1 << 20;
// The synchronous API has no notice of a dropped call, so handlers poll.
constexpr std::chrono::milliseconds kPollInterval(100);
constexpr char kRetryHintMilliseconds[] = "1000";

std::string_view Authorization(const grpc::ServerContext& context) {
  const auto header = context.client_metadata().find("authorization");
  if (header == context.client_metadata().end()) return "";
  return {header->second.data(), header->second.size()};
}

absl::Status CallDropped(const grpc::ServerContext& context) {
  // The client's timer fires a little before the server's.
  return std::chrono::system_clock::now() + kPollInterval >= context.deadline()
             ? absl::DeadlineExceededError("the call's deadline passed")
             : absl::CancelledError("the call was dropped");
}

absl::StatusOr<v1::FindMissingBlobsResponse> FindMissing(
    const BlobStore& store, const Tenant& tenant,
    const v1::FindMissingBlobsRequest& request) {
  std::vector<BlobKey> keys;
  for (const v1::Digest& digest : request.digests()) {
    ASSIGN_OR_RETURN(BlobKey key, BlobKey::Parse(tenant, digest));
    keys.push_back(std::move(key));
  }
  ASSIGN_OR_RETURN(const std::vector<BlobKey> absent, KeepAll(store, keys));
  v1::FindMissingBlobsResponse response;
  for (const BlobKey& key : absent) {
    *response.add_missing()->mutable_digest() = key.ToDigest();
  }
  RETURN_IF_ERROR(ForEachInParallel(
      absent.size(), store.Concurrency(), Always,
      [&, missing = response.mutable_missing()](size_t i,
                                                KeepGoing) -> absl::Status {
        ASSIGN_OR_RETURN(const uint64_t bytes, store.UploadedBytes(absent[i]));
        missing->at(i).set_committed_bytes(bytes);
        return absl::OkStatus();
      }));
  return response;
}

// gRPC hands a handler a const view of a request that is the handler's alone.
// Taking the contents spares a copy of the inline blobs, and lets them be freed
// while the call still waits.
template <typename Request>
Request TakeRequest(const Request* request) {
  return std::move(*const_cast<Request*>(request));
}

}  // namespace

grpc::Status QuantizerService::Handle(
    grpc::ServerContext& context, std::string_view method,
    absl::FunctionRef<absl::Status(const Tenant&)> body) {
  const absl::Status status = backend_.gate.Pass(
      Authorization(context), /*is_download=*/method == kDownloadBlob, body);
  backend_.metrics.RpcEnded(method, status);
  const std::string reason = ReasonOf(status);
  if (!reason.empty()) context.AddTrailingMetadata("quantd-reason", reason);
  if (reason == kQueueFull || reason == kTooManyCalls) {
    context.AddTrailingMetadata("grpc-retry-pushback-ms",
                                kRetryHintMilliseconds);
  }
  return {static_cast<grpc::StatusCode>(status.code()),
          FitStatusMessage(status.message())};
}

absl::Status QuantizerService::CheckWanted(
    const grpc::ServerContext& context) const {
  if (waits_ended_) return ShuttingDown();
  return context.IsCancelled() ? CallDropped(context) : absl::OkStatus();
}

absl::StatusOr<JobRecord> QuantizerService::Submit(
    const grpc::ServerContext& context, const Tenant& tenant,
    server::Work work) {
  absl::StatusOr<JobRecord> job = backend_.intake.Submit(
      tenant, std::move(work), [&] { return CheckWanted(context).ok(); });
  if (!job.ok()) {
    RETURN_IF_ERROR(CheckWanted(context));
  }
  return job;
}

absl::StatusOr<JobRecord> QuantizerService::AwaitChange(
    const grpc::ServerContext& context, const JobRecord& seen) {
  const JobKey key = KeyOf(seen);
  while (true) {
    // Asked first, so that the end of a job wins over the end of the server.
    const absl::Status wanted = CheckWanted(context);
    ASSIGN_OR_RETURN(JobRecord now,
                     backend_.queue.AwaitChange(
                         seen, wanted.ok() ? absl::FromChrono(kPollInterval)
                                           : absl::ZeroDuration()));
    if (now.incarnation() != seen.incarnation() && !IsStandIn(now)) {
      return key.NotFound();
    }
    if (HasEnded(now)) return now;
    RETURN_IF_ERROR(wanted);
    if (now.revision() != seen.revision()) return now;
  }
}

absl::StatusOr<server::Outcome> QuantizerService::RunJob(
    const grpc::ServerContext& context, const Tenant& tenant,
    server::Work work) {
  ASSIGN_OR_RETURN(JobRecord job, Submit(context, tenant, std::move(work)));
  while (!HasEnded(job)) {
    absl::StatusOr<JobRecord> next = AwaitChange(context, job);
    // If it is the server that fails, the job goes on, for a retry to find in
    // the cache.
    if (!next.ok() && job.job().request_id().empty() &&
        (job.hidden() || !absl::IsUnavailable(next.status()))) {
      backend_.lifecycle.Cancel(KeyOf(job), next.status()).IgnoreError();
    }
    ASSIGN_OR_RETURN(job, std::move(next));
  }
  return OutcomeOf(backend_.store, job);
}

grpc::Status QuantizerService::QuantizeModel(
    grpc::ServerContext* context, const v1::QuantizeModelRequest* request,
    v1::QuantizeModelResponse* response) {
  return Handle(
      *context, "QuantizeModel", [&](const Tenant& tenant) -> absl::Status {
        // This call's own limit, also where it picks up an earlier
        // call's job.
        const uint64_t inline_limit = InlineLimit(*request);
        server::Work work;
        *work.mutable_quantize() = TakeRequest(request);
        ASSIGN_OR_RETURN(server::Outcome outcome,
                         RunJob(*context, tenant, std::move(work)));
        *response = std::move(*outcome.mutable_quantize());
        return AboutResult(InlineBlobs(backend_.store, tenant, inline_limit,
                                       *response, *response));
      });
}

grpc::Status QuantizerService::SubmitJob(grpc::ServerContext* context,
                                         const v1::SubmitJobRequest* request,
                                         v1::SubmitJobResponse* response) {
  return Handle(*context, "SubmitJob",
                [&](const Tenant& tenant) -> absl::Status {
                  server::Work work;
                  *work.mutable_quantize() =
                      std::move(*TakeRequest(request).mutable_request());
                  ASSIGN_OR_RETURN(const JobRecord job,
                                   Submit(*context, tenant, std::move(work)));
                  return DescribeJob(backend_.store, job, *response,
                                     *response->mutable_job());
                });
}

grpc::Status QuantizerService::GetJob(grpc::ServerContext* context,
                                      const v1::GetJobRequest* request,
                                      v1::GetJobResponse* response) {
  return Handle(*context, "GetJob", [&](const Tenant& tenant) -> absl::Status {
    ASSIGN_OR_RETURN(const JobRecord job,
                     FindJob(backend_.queue, tenant, request->job_id()));
    return DescribeJob(backend_.store, job, *response,
                       *response->mutable_job());
  });
}

grpc::Status QuantizerService::WatchJob(
    grpc::ServerContext* context, const v1::WatchJobRequest* request,
    grpc::ServerWriter<v1::WatchJobResponse>* writer) {
  return Handle(
      *context, "WatchJob", [&](const Tenant& tenant) -> absl::Status {
        ASSIGN_OR_RETURN(JobRecord job,
                         FindJob(backend_.queue, tenant, request->job_id()));
        while (true) {
          v1::WatchJobResponse response;
          RETURN_IF_ERROR(DescribeJob(backend_.store, job, response,
                                      *response.mutable_job()));
          if (!stalls_.Watch(*context,
                             [&] { return writer->Write(response); })) {
            return CallDropped(*context);
          }
          if (HasEnded(job)) return absl::OkStatus();
          ASSIGN_OR_RETURN(job, AwaitChange(*context, job));
        }
      });
}

grpc::Status QuantizerService::CancelJob(grpc::ServerContext* context,
                                         const v1::CancelJobRequest* request,
                                         v1::CancelJobResponse* response) {
  return Handle(
      *context, "CancelJob", [&](const Tenant& tenant) -> absl::Status {
        ASSIGN_OR_RETURN(const JobRecord job,
                         FindJob(backend_.queue, tenant, request->job_id()));
        ASSIGN_OR_RETURN(
            const JobRecord now,
            backend_.lifecycle.Cancel(
                KeyOf(job), absl::CancelledError("the job was cancelled")));
        return DescribeJob(backend_.store, now, *response,
                           *response->mutable_job());
      });
}

grpc::Status QuantizerService::ListJobs(grpc::ServerContext* context,
                                        const v1::ListJobsRequest* request,
                                        v1::ListJobsResponse* response) {
  return Handle(
      *context, "ListJobs", [&](const Tenant& tenant) -> absl::Status {
        ASSIGN_OR_RETURN(*response, ListPage(backend_.queue, tenant, *request));
        return absl::OkStatus();
      });
}

grpc::Status QuantizerService::DeleteJob(grpc::ServerContext* context,
                                         const v1::DeleteJobRequest* request,
                                         v1::DeleteJobResponse* /*response*/) {
  return Handle(
      *context, "DeleteJob", [&](const Tenant& tenant) -> absl::Status {
        ASSIGN_OR_RETURN(const JobRecord job,
                         FindJob(backend_.queue, tenant, request->job_id()));
        if (HasEnded(job)) return backend_.queue.Remove(job);
        return absl::FailedPreconditionError(absl::StrCat(
            "job ", job.job().id(), " has not ended; cancel it first"));
      });
}

grpc::Status QuantizerService::InspectModel(
    grpc::ServerContext* context, const v1::InspectModelRequest* request,
    v1::InspectModelResponse* response) {
  return Handle(
      *context, "InspectModel", [&](const Tenant& tenant) -> absl::Status {
        server::Work work;
        *work.mutable_inspect() = TakeRequest(request);
        absl::StatusOr<server::Outcome> outcome =
            backend_.intake.RunNow(tenant, std::move(work),
                                   [&] { return CheckWanted(*context).ok(); });
        RETURN_IF_ERROR(CheckWanted(*context));
        RETURN_IF_ERROR(outcome.status());
        *response = std::move(*outcome->mutable_inspect());
        AddSummary(*response);
        return absl::OkStatus();
      });
}

grpc::Status QuantizerService::CompareModels(
    grpc::ServerContext* context, const v1::CompareModelsRequest* request,
    v1::CompareModelsResponse* response) {
  return Handle(*context, "CompareModels",
                [&](const Tenant& tenant) -> absl::Status {
                  server::Work work;
                  *work.mutable_compare() = TakeRequest(request);
                  ASSIGN_OR_RETURN(server::Outcome outcome,
                                   RunJob(*context, tenant, std::move(work)));
                  *response = std::move(*outcome.mutable_compare());
                  return absl::OkStatus();
                });
}

grpc::Status QuantizerService::SplitModel(grpc::ServerContext* context,
                                          const v1::SplitModelRequest* request,
                                          v1::SplitModelResponse* response) {
  return Handle(
      *context, "SplitModel", [&](const Tenant& tenant) -> absl::Status {
        const uint64_t inline_limit = InlineLimit(*request);
        server::Work work;
        *work.mutable_split() = TakeRequest(request);
        ASSIGN_OR_RETURN(server::Outcome outcome,
                         RunJob(*context, tenant, std::move(work)));
        *response = std::move(*outcome.mutable_split());
        return AboutResult(
            InlineBlobs(backend_.store, tenant, inline_limit, *response));
      });
}

grpc::Status QuantizerService::FindMissingBlobs(
    grpc::ServerContext* context, const v1::FindMissingBlobsRequest* request,
    v1::FindMissingBlobsResponse* response) {
  return Handle(*context, "FindMissingBlobs",
                [&](const Tenant& tenant) -> absl::Status {
                  ASSIGN_OR_RETURN(
                      *response, FindMissing(backend_.store, tenant, *request));
                  return absl::OkStatus();
                });
}

grpc::Status QuantizerService::UploadBlob(
    grpc::ServerContext* context,
    grpc::ServerReader<v1::UploadBlobRequest>* reader,
    v1::UploadBlobResponse* response) {
  return Handle(
      *context, "UploadBlob", [&](const Tenant& tenant) -> absl::Status {
        v1::UploadBlobRequest chunk;
        const auto read = [&] {
          return stalls_.Watch(*context, [&] { return reader->Read(&chunk); });
        };
        if (!read() || !chunk.has_digest()) {
          if (context->IsCancelled()) return CallDropped(*context);
          return absl::InvalidArgumentError(
              "an upload must start with a message that has the blob's digest");
        }
        ASSIGN_OR_RETURN(const BlobKey key,
                         BlobKey::Parse(tenant, chunk.digest()));
        const BlobStore::Pin pin = backend_.store.PinLocally({&key, 1});
        uint64_t next_offset = chunk.offset();
        do {
          if (chunk.has_digest() &&
              (chunk.digest().sha256() != key.sha256() ||
               chunk.digest().size_bytes() != key.size())) {
            return absl::InvalidArgumentError(
                absl::StrCat("the upload of ", key.Describe(),
                             " changed its digest midway"));
          }
          if (chunk.offset() != next_offset) {
            return absl::InvalidArgumentError(absl::StrCat(
                "expected the next chunk of ", key.Describe(), " at offset ",
                next_offset, ", got ", chunk.offset()));
          }
          ASSIGN_OR_RETURN(
              const uint64_t committed,
              backend_.store.Write(key, chunk.offset(), chunk.data()));
          response->set_committed_bytes(committed);
          if (committed == key.size()) return absl::OkStatus();
          next_offset += chunk.data().size();
        } while (read());
        RETURN_IF_ERROR(backend_.store.Flush(key));
        return context->IsCancelled() ? CallDropped(*context)
                                      : absl::OkStatus();
      });
}

grpc::Status QuantizerService::DownloadBlob(
    grpc::ServerContext* context, const v1::DownloadBlobRequest* request,
    grpc::ServerWriter<v1::DownloadBlobResponse>* writer) {
  return Handle(
      *context, kDownloadBlob, [&](const Tenant& tenant) -> absl::Status {
        ASSIGN_OR_RETURN(const BlobKey key,
                         BlobKey::Parse(tenant, request->digest()));
        const BlobStore::Pin pin = backend_.store.PinLocally({&key, 1});
        const FolderBlobs& files = backend_.store.local();
        const absl::Status sound = KeepAndVerify(
            backend_.store, key, [&] { return !context->IsCancelled(); });
        if (absl::IsCancelled(sound)) return CallDropped(*context);
        RETURN_IF_ERROR(sound);
        v1::DownloadBlobResponse chunk;
        for (uint64_t offset = request->offset();;
             offset += chunk.data().size()) {
          files.Keep(key).IgnoreError();
          ASSIGN_OR_RETURN(*chunk.mutable_data(),
                           files.Read(key, offset, kDownloadChunkBytes));
          if (chunk.data().empty()) return absl::OkStatus();
          if (!stalls_.Watch(*context, [&] { return writer->Write(chunk); })) {
            return CallDropped(*context);
          }
        }
      });
}

}  // namespace quantd
