#include "server/rpc/quantizer_service.h"

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "server/jobs/job_queue.h"
#include "server/jobs/job_state.h"
#include "server/store/blob_key.h"
#include "server/store/inline_blobs.h"
#include "server/tenant.h"
#include "server/wire_text.h"

namespace quantd {
namespace {

constexpr uint64_t kDefaultMaxInlineBytes = 3 << 20;
constexpr size_t kDownloadChunkBytes = 1 << 20;
constexpr size_t kLargeRequestBytes = 4 << 20;
constexpr size_t kMaxRequestIdBytes = 256;
// The synchronous API has no notice of a dropped call, so handlers poll.
constexpr std::chrono::milliseconds kPollInterval(50);

uint64_t InlineLimit(std::optional<uint64_t> max_inline_bytes) {
  return std::min<uint64_t>(max_inline_bytes.value_or(kDefaultMaxInlineBytes),
                            kMaxRpcMessageBytes);
}

absl::Status CallDropped(const grpc::ServerContext& context) {
  // The client's timer fires a little before the server's.
  return std::chrono::system_clock::now() + kPollInterval >= context.deadline()
             ? absl::DeadlineExceededError("the call's deadline passed")
             : absl::CancelledError("the call was dropped");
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
    std::string_view method,
    absl::FunctionRef<absl::Status(const Tenant&)> body) {
  const absl::Status status = body(Tenant::Default());
  metrics_.RpcEnded(method, status.code());
  return {static_cast<grpc::StatusCode>(status.code()),
          FitStatusMessage(status.message())};
}

absl::StatusOr<JobSnapshot> QuantizerService::Submit(
    const Tenant& tenant, v1::QuantizeModelRequest request) {
  if (request.request_id().size() > kMaxRequestIdBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected a request_id of at most ", kMaxRequestIdBytes,
                     " bytes, got ", request.request_id().size()));
  }
  const bool large = request.ByteSizeLong() > kLargeRequestBytes;
  server::Work work;
  *work.mutable_quantize() = std::move(request);
  RETURN_IF_ERROR(SpillBlobs(store_, tenant, work));
  // Otherwise each thread's arena would keep the largest request that it saw.
  if (large) malloc_trim(0);
  return queue_.Submit(tenant, std::move(*work.mutable_quantize()));
}

absl::StatusOr<server::Outcome> QuantizerService::RunTool(
    const grpc::ServerContext& context, const Tenant& tenant,
    server::Work work) {
  RETURN_IF_ERROR(SpillBlobs(store_, tenant, work));
  absl::StatusOr<server::Outcome> outcome =
      light_worker_.Run(tenant, work, [&] { return !context.IsCancelled(); });
  if (context.IsCancelled()) return CallDropped(context);
  return outcome;
}

absl::StatusOr<JobSnapshot> QuantizerService::AwaitChange(
    const grpc::ServerContext& context, const JobKey& key, uint64_t revision) {
  while (!context.IsCancelled()) {
    ASSIGN_OR_RETURN(
        JobSnapshot now,
        queue_.AwaitChange(key, revision, absl::FromChrono(kPollInterval)));
    if (now.revision > revision) return now;
  }
  return CallDropped(context);
}

template <typename Response>
absl::Status QuantizerService::Answer(const Tenant& tenant,
                                      const JobSnapshot& snapshot,
                                      Response& response) {
  v1::Job& job = *response.mutable_job();
  job = snapshot.job;
  if (!job.has_result()) return absl::OkStatus();
  return InlineBlobs(store_, tenant, InlineLimit(snapshot.max_inline_bytes),
                     response, *job.mutable_result());
}

grpc::Status QuantizerService::QuantizeModel(
    grpc::ServerContext* context, const v1::QuantizeModelRequest* request,
    v1::QuantizeModelResponse* response) {
  return Handle("QuantizeModel", [&](const Tenant& tenant) -> absl::Status {
    // This call's own limit, also where it picks up an earlier call's job.
    const uint64_t inline_limit =
        InlineLimit(request->has_max_inline_bytes()
                        ? std::optional(request->max_inline_bytes())
                        : std::nullopt);
    ASSIGN_OR_RETURN(JobSnapshot now, Submit(tenant, TakeRequest(request)));
    const JobKey key = {tenant, now.job.id()};
    while (!IsFinal(now.job.state())) {
      absl::StatusOr<JobSnapshot> next =
          AwaitChange(*context, key, now.revision);
      if (!next.ok() && now.job.request_id().empty()) {
        queue_.Cancel(key, next.status()).IgnoreError();
      }
      ASSIGN_OR_RETURN(now, std::move(next));
    }
    if (now.job.has_error()) {
      return {static_cast<absl::StatusCode>(now.job.error().code()),
              now.job.error().message()};
    }
    *response = std::move(*now.job.mutable_result());
    return InlineBlobs(store_, tenant, inline_limit, *response, *response);
  });
}

grpc::Status QuantizerService::SubmitJob(grpc::ServerContext* /*context*/,
                                         const v1::SubmitJobRequest* request,
                                         v1::SubmitJobResponse* response) {
  return Handle("SubmitJob", [&](const Tenant& tenant) -> absl::Status {
    ASSIGN_OR_RETURN(
        const JobSnapshot now,
        Submit(tenant, std::move(*TakeRequest(request).mutable_request())));
    return Answer(tenant, now, *response);
  });
}

grpc::Status QuantizerService::GetJob(grpc::ServerContext* /*context*/,
                                      const v1::GetJobRequest* request,
                                      v1::GetJobResponse* response) {
  return Handle("GetJob", [&](const Tenant& tenant) -> absl::Status {
    ASSIGN_OR_RETURN(const JobSnapshot now,
                     queue_.Get({tenant, request->job_id()}));
    return Answer(tenant, now, *response);
  });
}

grpc::Status QuantizerService::WatchJob(
    grpc::ServerContext* context, const v1::WatchJobRequest* request,
    grpc::ServerWriter<v1::WatchJobResponse>* writer) {
  return Handle("WatchJob", [&](const Tenant& tenant) -> absl::Status {
    const JobKey key = {tenant, request->job_id()};
    ASSIGN_OR_RETURN(JobSnapshot now, queue_.Get(key));
    while (true) {
      v1::WatchJobResponse response;
      RETURN_IF_ERROR(Answer(tenant, now, response));
      if (!writer->Write(response)) return CallDropped(*context);
      if (IsFinal(now.job.state())) return absl::OkStatus();
      ASSIGN_OR_RETURN(now, AwaitChange(*context, key, now.revision));
    }
  });
}

grpc::Status QuantizerService::CancelJob(grpc::ServerContext* /*context*/,
                                         const v1::CancelJobRequest* request,
                                         v1::CancelJobResponse* response) {
  return Handle("CancelJob", [&](const Tenant& tenant) -> absl::Status {
    ASSIGN_OR_RETURN(
        const JobSnapshot now,
        queue_.Cancel({tenant, request->job_id()},
                      absl::CancelledError("the job was cancelled")));
    return Answer(tenant, now, *response);
  });
}

grpc::Status QuantizerService::InspectModel(
    grpc::ServerContext* context, const v1::InspectModelRequest* request,
    v1::InspectModelResponse* response) {
  return Handle("InspectModel", [&](const Tenant& tenant) -> absl::Status {
    server::Work work;
    *work.mutable_inspect() = TakeRequest(request);
    ASSIGN_OR_RETURN(server::Outcome outcome,
                     RunTool(*context, tenant, std::move(work)));
    *response = std::move(*outcome.mutable_inspect());
    return absl::OkStatus();
  });
}

grpc::Status QuantizerService::CompareModels(
    grpc::ServerContext* context, const v1::CompareModelsRequest* request,
    v1::CompareModelsResponse* response) {
  return Handle("CompareModels", [&](const Tenant& tenant) -> absl::Status {
    server::Work work;
    *work.mutable_compare() = TakeRequest(request);
    ASSIGN_OR_RETURN(server::Outcome outcome,
                     RunTool(*context, tenant, std::move(work)));
    *response = std::move(*outcome.mutable_compare());
    return absl::OkStatus();
  });
}

grpc::Status QuantizerService::SplitModel(grpc::ServerContext* context,
                                          const v1::SplitModelRequest* request,
                                          v1::SplitModelResponse* response) {
  return Handle("SplitModel", [&](const Tenant& tenant) -> absl::Status {
    const uint64_t inline_limit =
        InlineLimit(request->has_max_inline_bytes()
                        ? std::optional(request->max_inline_bytes())
                        : std::nullopt);
    server::Work work;
    *work.mutable_split() = TakeRequest(request);
    ASSIGN_OR_RETURN(server::Outcome outcome,
                     RunTool(*context, tenant, std::move(work)));
    *response = std::move(*outcome.mutable_split());
    return InlineBlobs(store_, tenant, inline_limit, *response);
  });
}

grpc::Status QuantizerService::FindMissingBlobs(
    grpc::ServerContext* /*context*/,
    const v1::FindMissingBlobsRequest* request,
    v1::FindMissingBlobsResponse* response) {
  return Handle("FindMissingBlobs", [&](const Tenant& tenant) -> absl::Status {
    for (const v1::Digest& digest : request->digests()) {
      ASSIGN_OR_RETURN(const BlobKey key, BlobKey::Parse(tenant, digest));
      if (store_.Contains(key)) continue;
      v1::MissingBlob& missing = *response->add_missing();
      *missing.mutable_digest() = digest;
      missing.set_committed_bytes(store_.UploadedBytes(key));
    }
    return absl::OkStatus();
  });
}

grpc::Status QuantizerService::UploadBlob(
    grpc::ServerContext* context,
    grpc::ServerReader<v1::UploadBlobRequest>* reader,
    v1::UploadBlobResponse* response) {
  return Handle("UploadBlob", [&](const Tenant& tenant) -> absl::Status {
    v1::UploadBlobRequest chunk;
    if (!reader->Read(&chunk) || !chunk.has_digest()) {
      if (context->IsCancelled()) return CallDropped(*context);
      return absl::InvalidArgumentError(
          "an upload must start with a message that has the blob's digest");
    }
    ASSIGN_OR_RETURN(const BlobKey key, BlobKey::Parse(tenant, chunk.digest()));
    uint64_t next_offset = chunk.offset();
    do {
      if (chunk.has_digest() && (chunk.digest().sha256() != key.sha256() ||
                                 chunk.digest().size_bytes() != key.size())) {
        return absl::InvalidArgumentError(absl::StrCat(
            "the upload of ", key.Describe(), " changed its digest midway"));
      }
      if (chunk.offset() != next_offset) {
        return absl::InvalidArgumentError(
            absl::StrCat("expected the next chunk of ", key.Describe(),
                         " at offset ", next_offset, ", got ", chunk.offset()));
      }
      ASSIGN_OR_RETURN(const uint64_t committed,
                       store_.Write(key, chunk.offset(), chunk.data()));
      response->set_committed_bytes(committed);
      if (committed == key.size()) return absl::OkStatus();
      next_offset += chunk.data().size();
    } while (reader->Read(&chunk));
    return context->IsCancelled() ? CallDropped(*context) : absl::OkStatus();
  });
}

grpc::Status QuantizerService::DownloadBlob(
    grpc::ServerContext* context, const v1::DownloadBlobRequest* request,
    grpc::ServerWriter<v1::DownloadBlobResponse>* writer) {
  return Handle("DownloadBlob", [&](const Tenant& tenant) -> absl::Status {
    ASSIGN_OR_RETURN(const BlobKey key,
                     BlobKey::Parse(tenant, request->digest()));
    v1::DownloadBlobResponse chunk;
    for (uint64_t offset = request->offset();; offset += chunk.data().size()) {
      ASSIGN_OR_RETURN(*chunk.mutable_data(),
                       store_.Read(key, offset, kDownloadChunkBytes));
      if (chunk.data().empty()) return absl::OkStatus();
      if (!writer->Write(chunk)) return CallDropped(*context);
    }
  });
}

}  // namespace quantd
