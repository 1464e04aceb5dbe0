#include "client/cpp/client.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "client/cpp/connection.h"
#include "common/random_name.h"
#include "common/sha256.h"

namespace quantd {
namespace {

using OnStop = Connection::OnStop;
using Stub = v1::Quantizer::Stub;

template <typename Request, typename Response>
using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&,
                                      Response*);

constexpr std::chrono::seconds kCancelTimeout{10};
constexpr int kDigestsPerQuery = 1000;
// A server that is short of disk may drop blobs as fast as they arrive.
constexpr int kMostUploads = 2;

template <typename Request, typename Response>
absl::StatusOr<Response> Call(const Connection& connection,
                              Method<Request, Response> method,
                              const Request& request,
                              OnStop on_stop = OnStop::kCancel) {
  Response answer;
  const auto call = [&](Attempt& attempt) {
    return (connection.stub().*method)(&attempt.NewContext(), request, &answer);
  };
  RETURN_IF_ERROR(connection.Retry(call, on_stop));
  return answer;
}

// Whether the server lacks something that sending the request again restores.
bool IsLoss(const absl::Status& status) {
  return HasReason(status, "BLOB_MISSING") || HasReason(status, "DATA_DAMAGED");
}

template <typename Function>
auto WithBlobs(const Client& client, const LocalBlobs& blobs, Function call)
    -> decltype(call()) {
  for (int uploads = 0;; ++uploads) {
    auto answer = call();
    if (uploads == kMostUploads || !IsLoss(answer.status())) return answer;
    RETURN_IF_ERROR(client.Upload(blobs));
  }
}

template <typename Request>
Request About(const std::string& job_id) {
  Request request;
  request.set_job_id(job_id);
  return request;
}

bool HasEnded(const v1::Job& job) {
  return job.state() == v1::JOB_STATE_COMPLETED ||
         job.state() == v1::JOB_STATE_FAILED ||
         job.state() == v1::JOB_STATE_CANCELLED;
}

absl::StatusOr<std::vector<v1::MissingBlob>> FindMissing(
    const Connection& connection, const LocalBlobs& blobs) {
  std::vector<v1::MissingBlob> missing;
  for (auto next = blobs.begin(); next != blobs.end();) {
    v1::FindMissingBlobsRequest query;
    for (; next != blobs.end() && query.digests_size() < kDigestsPerQuery;
         ++next) {
      v1::Digest& digest = *query.add_digests();
      digest.set_sha256(next->first);
      digest.set_size_bytes(next->second.size);
    }
    ASSIGN_OR_RETURN(const v1::FindMissingBlobsResponse answer,
                     Call(connection, &Stub::FindMissingBlobs, query));
    for (const v1::MissingBlob& blob : answer.missing()) {
      const auto ours = blobs.find(blob.digest().sha256());
      if (ours == blobs.end() || blob.committed_bytes() > ours->second.size) {
        return absl::InternalError("the server asked for an unknown blob");
      }
      missing.push_back(blob);
    }
  }
  return missing;
}

// Streams a blob from `offset` on. `on_sent` is told each offset reached.
grpc::Status SendFrom(Stub& stub, grpc::ClientContext& context,
                      const v1::Digest& digest, const FileRange& range,
                      uint64_t offset,
                      absl::FunctionRef<void(uint64_t)> on_sent) {
  const auto unreadable = [](const absl::Status& status) {
    return grpc::Status(static_cast<grpc::StatusCode>(status.code()),
                        std::string(status.message()));
  };
  const absl::StatusOr<std::shared_ptr<File>> file = range.Open();
  if (!file.ok()) return unreadable(file.status());
  const bool resumes = offset > 0;
  v1::UploadBlobResponse answer;
  const auto stream = stub.UploadBlob(&context, &answer);
  v1::UploadBlobRequest chunk;
  *chunk.mutable_digest() = digest;
  do {  // Even an empty blob takes one message.
    const uint64_t length = std::min(kChunkBytes, range.size - offset);
    auto data = (*file)->Read(range.offset + offset, length);
    if (!data.ok()) return unreadable(data.status());
    chunk.set_data(*std::move(data));
    chunk.set_offset(offset);
    if (!stream->Write(chunk)) break;  // Finish says why.
    chunk.clear_digest();
    offset += length;
    on_sent(offset);
  } while (offset < range.size);
  stream->WritesDone();
  grpc::Status status = stream->Finish();
  // A wrong hash may be the fault of what the server had kept.
  const bool discarded =
      resumes && status.error_code() == grpc::StatusCode::INVALID_ARGUMENT;
  // All mean that the server has less than was sent, and can say how much.
  if (discarded || status.error_code() == grpc::StatusCode::OUT_OF_RANGE ||
      (status.ok() && answer.committed_bytes() != range.size)) {
    return {grpc::StatusCode::UNAVAILABLE, "it kept only part of an upload"};
  }
  return status;
}

// After a failure, asks the server where to resume.
absl::Status UploadOne(const Connection& connection, v1::MissingBlob missing,
                       const FileRange& range,
                       absl::FunctionRef<void(uint64_t)> on_sent) {
  uint64_t furthest = missing.committed_bytes();
  bool is_first = true;
  return connection.Retry([&](Attempt& attempt) -> grpc::Status {
    if (!std::exchange(is_first, false)) {
      v1::FindMissingBlobsRequest query;
      *query.add_digests() = missing.digest();
      v1::FindMissingBlobsResponse answer;
      const grpc::Status asked = connection.stub().FindMissingBlobs(
          &attempt.NewContext(), query, &answer);
      if (!asked.ok() || answer.missing().empty()) return asked;
      missing.set_committed_bytes(
          std::min(answer.missing(0).committed_bytes(), range.size));
      attempt.made_progress = missing.committed_bytes() > furthest;
      furthest = std::max(furthest, missing.committed_bytes());
    }
    return SendFrom(connection.stub(), attempt.NewContext(), missing.digest(),
                    range, missing.committed_bytes(), on_sent);
  });
}

}  // namespace

absl::StatusOr<Client> Client::Create(ClientOptions options) {
  RETURN_IF_ERROR(CheckCredentials(options));
  return Client(std::make_shared<Connection>(std::move(options)));
}

absl::Status Client::Upload(const LocalBlobs& blobs,
                            const ByteProgress& on_progress) const {
  ASSIGN_OR_RETURN(const std::vector<v1::MissingBlob> missing,
                   FindMissing(*connection_, blobs));
  uint64_t total = 0;
  for (const v1::MissingBlob& blob : missing) {
    total += blobs.at(blob.digest().sha256()).size;
  }
  uint64_t done = 0;
  for (const v1::MissingBlob& blob : missing) {
    const FileRange& range = blobs.at(blob.digest().sha256());
    RETURN_IF_ERROR(UploadOne(*connection_, blob, range, [&](uint64_t offset) {
      if (on_progress) on_progress(done + offset, total);
    }));
    done += range.size;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Client::Submit(v1::QuantizeModelRequest request,
                                           const LocalBlobs& blobs) const {
  if (request.request_id().empty()) request.set_request_id(RandomName());
  v1::SubmitJobRequest submission;
  *submission.mutable_request() = std::move(request);
  // Cutting it short could leave a job whose id nobody knows.
  const auto submit = [&] {
    return Call(*connection_, &Stub::SubmitJob, submission, OnStop::kFinish);
  };
  ASSIGN_OR_RETURN(const auto answer, WithBlobs(*this, blobs, submit));
  return answer.job().id();
}

absl::Status Client::SubmitAndCollect(
    const v1::QuantizeModelRequest& request, const LocalBlobs& blobs,
    absl::FunctionRef<absl::Status(const std::string&)> collect) const {
  ASSIGN_OR_RETURN(std::string job_id, Submit(request, blobs));
  absl::Status status = collect(job_id);
  if (!IsLoss(status)) return status;
  connection_->NoteRetry(status);
  ASSIGN_OR_RETURN(job_id, Submit(request, blobs));
  return collect(job_id);
}

absl::StatusOr<v1::InspectModelResponse> Client::Inspect(
    const v1::InspectModelRequest& request, const LocalBlobs& blobs) const {
  return WithBlobs(*this, blobs, [&] {
    return Call(*connection_, &Stub::InspectModel, request);
  });
}

absl::StatusOr<v1::CompareModelsResponse> Client::Compare(
    const v1::CompareModelsRequest& request, const LocalBlobs& blobs) const {
  return WithBlobs(*this, blobs, [&] {
    return Call(*connection_, &Stub::CompareModels, request);
  });
}

absl::StatusOr<v1::SplitModelResponse> Client::Split(
    const v1::SplitModelRequest& request, const LocalBlobs& blobs) const {
  return WithBlobs(*this, blobs, [&] {
    return Call(*connection_, &Stub::SplitModel, request);
  });
}

absl::StatusOr<v1::Job> Client::Wait(const std::string& job_id,
                                     const JobProgress& on_progress) const {
  v1::Job job;
  RETURN_IF_ERROR(connection_->Retry([&](Attempt& attempt) -> grpc::Status {
    const auto stream = connection_->stub().WatchJob(
        &attempt.NewContext(), About<v1::WatchJobRequest>(job_id));
    for (v1::WatchJobResponse update; stream->Read(&update);) {
      attempt.made_progress = true;
      job = std::move(*update.mutable_job());
      if (on_progress) on_progress(job);
    }
    grpc::Status status = stream->Finish();
    if (HasEnded(job)) return grpc::Status::OK;
    if (!status.ok()) return status;
    return {grpc::StatusCode::UNAVAILABLE, "it stopped reporting on the job"};
  }));
  return job;
}

absl::StatusOr<v1::Job> Client::Get(const std::string& job_id) const {
  ASSIGN_OR_RETURN(
      v1::GetJobResponse answer,
      Call(*connection_, &Stub::GetJob, About<v1::GetJobRequest>(job_id)));
  return std::move(*answer.mutable_job());
}

absl::StatusOr<v1::ListJobsResponse> Client::List(
    const v1::ListJobsRequest& request) const {
  return Call(*connection_, &Stub::ListJobs, request);
}

absl::StatusOr<v1::Job> Client::Cancel(const std::string& job_id) const {
  v1::CancelJobResponse answer;
  const auto cancel = [&](Attempt& attempt) {
    grpc::ClientContext& context = attempt.NewContext();
    context.set_deadline(std::chrono::system_clock::now() + kCancelTimeout);
    return connection_->stub().CancelJob(
        &context, About<v1::CancelJobRequest>(job_id), &answer);
  };
  RETURN_IF_ERROR(connection_->Retry(cancel, OnStop::kFinish));
  return std::move(*answer.mutable_job());
}

absl::Status Client::Delete(const std::string& job_id) const {
  return Call(*connection_, &Stub::DeleteJob,
              About<v1::DeleteJobRequest>(job_id))
      .status();
}

absl::Status Client::Download(const v1::Blob& blob, ChunkSink sink) const {
  Sha256 hash;
  v1::DownloadBlobRequest request;
  *request.mutable_digest() = blob.digest();
  absl::Status taken;
  const auto take = [&](std::string_view bytes) {
    hash.Update(bytes);
    request.set_offset(request.offset() + bytes.size());
    taken = sink(bytes);
  };
  if (blob.data().size() == blob.digest().size_bytes()) {
    take(blob.data());
  } else {
    RETURN_IF_ERROR(connection_->Retry([&](Attempt& attempt) {
      const auto stream =
          connection_->stub().DownloadBlob(&attempt.NewContext(), request);
      for (v1::DownloadBlobResponse chunk; stream->Read(&chunk);) {
        attempt.made_progress = true;
        take(chunk.data());
        if (!taken.ok()) return grpc::Status::OK;
      }
      return stream->Finish();
    }));
  }
  RETURN_IF_ERROR(taken);
  if (hash.FinishHex() == blob.digest().sha256()) return absl::OkStatus();
  return absl::DataLossError("the download does not match its digest");
}

absl::StatusOr<v1::QuantizeModelResponse> ResultOf(v1::Job job) {
  if (job.state() == v1::JOB_STATE_COMPLETED) {
    return std::move(*job.mutable_result());
  }
  if (job.error().code() == 0) {
    return absl::InternalError("job " + job.id() + " has no result");
  }
  return WithServerReason({static_cast<absl::StatusCode>(job.error().code()),
                           job.error().message()},
                          job.error().reason());
}

}  // namespace quantd
