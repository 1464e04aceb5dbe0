#include "client/cpp/client.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/sha256.h"
#include "quantd/v1/service.grpc.pb.h"

namespace quantd {
namespace {

constexpr int kKeepaliveMilliseconds = 60'000;
constexpr std::chrono::seconds kCancelTimeout{10};
constexpr int kDigestsPerQuery = 1000;

// The context of a call that ends early on a request to stop.
class StoppableCall {
 public:
  explicit StoppableCall(const std::stop_token& stop)
      : on_stop_(stop, [this] { context_.TryCancel(); }) {}

  grpc::ClientContext* context() { return &context_; }

 private:
  grpc::ClientContext context_;
  std::stop_callback<std::function<void()>> on_stop_;
};

}  // namespace

struct Client::Connection {
  std::string address;
  std::stop_token stop;
  std::unique_ptr<v1::Quantizer::Stub> stub;

  absl::Status ToStatus(const grpc::Status& status) const {
    if (stop.stop_requested() &&
        status.error_code() == grpc::StatusCode::CANCELLED) {
      return absl::CancelledError("interrupted");
    }
    if (status.error_code() == grpc::StatusCode::UNAVAILABLE) {
      return absl::UnavailableError(
          absl::StrCat("the server at ", address,
                       " is unavailable: ", status.error_message()));
    }
    return {static_cast<absl::StatusCode>(status.error_code()),
            status.error_message()};
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(
      grpc::Status (v1::Quantizer::Stub::*method)(grpc::ClientContext*,
                                                  const Request&, Response*),
      const Request& request) const {
    StoppableCall call(stop);
    Response answer;
    RETURN_IF_ERROR(
        ToStatus((*stub.*method)(call.context(), request, &answer)));
    return answer;
  }
};

Client::Client(std::string address, std::stop_token stop) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  // A long job may send nothing for many pings in a row.
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // The report on a large graph passes the default of 4 MiB.
  arguments.SetMaxReceiveMessageSize(-1);
  auto stub = v1::Quantizer::NewStub(grpc::CreateCustomChannel(
      address, grpc::InsecureChannelCredentials(), arguments));
  connection_ = std::make_unique<Connection>(std::move(address),
                                             std::move(stop), std::move(stub));
}

Client::~Client() = default;

absl::Status Client::Upload(const LocalBlobs& blobs,
                            const ByteProgress& on_progress) const {
  std::vector<v1::MissingBlob> missing;
  uint64_t total = 0;
  for (auto next = blobs.begin(); next != blobs.end();) {
    v1::FindMissingBlobsRequest query;
    for (; next != blobs.end() && query.digests_size() < kDigestsPerQuery;
         ++next) {
      v1::Digest& digest = *query.add_digests();
      digest.set_sha256(next->first);
      digest.set_size_bytes(next->second.size);
    }
    StoppableCall call(connection_->stop);
    v1::FindMissingBlobsResponse answer;
    RETURN_IF_ERROR(connection_->ToStatus(
        connection_->stub->FindMissingBlobs(call.context(), query, &answer)));
    for (const v1::MissingBlob& blob : answer.missing()) {
      const auto ours = blobs.find(blob.digest().sha256());
      if (ours == blobs.end() || blob.committed_bytes() > ours->second.size) {
        return absl::InternalError("the server asked for an unknown blob");
      }
      missing.push_back(blob);
      total += ours->second.size - blob.committed_bytes();
    }
  }
  uint64_t done = 0;
  for (const v1::MissingBlob& blob : missing) {
    RETURN_IF_ERROR(
        UploadOne(blob, blobs.at(blob.digest().sha256()), [&](uint64_t sent) {
          done += sent;
          if (on_progress) on_progress(done, total);
        }));
  }
  return absl::OkStatus();
}

absl::Status Client::UploadOne(
    const v1::MissingBlob& missing, const FileRange& range,
    absl::FunctionRef<void(uint64_t)> on_sent) const {
  ASSIGN_OR_RETURN(const std::shared_ptr<File> file, range.Open());
  StoppableCall call(connection_->stop);
  v1::UploadBlobResponse answer;
  const auto stream = connection_->stub->UploadBlob(call.context(), &answer);
  v1::UploadBlobRequest chunk;
  *chunk.mutable_digest() = missing.digest();
  uint64_t offset = missing.committed_bytes();
  do {  // Even an empty blob takes one message.
    const uint64_t length = std::min(kChunkBytes, range.size - offset);
    ASSIGN_OR_RETURN(*chunk.mutable_data(),
                     file->Read(range.offset + offset, length));
    chunk.set_offset(offset);
    if (!stream->Write(chunk)) break;  // Finish says why.
    chunk.clear_digest();
    offset += length;
    on_sent(length);
  } while (offset < range.size);
  stream->WritesDone();
  RETURN_IF_ERROR(connection_->ToStatus(stream->Finish()));
  if (answer.committed_bytes() != range.size) {
    return absl::DataLossError(absl::StrCat("the server kept ",
                                            answer.committed_bytes(), " of ",
                                            range.size, " uploaded bytes"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Client::Submit(
    v1::QuantizeModelRequest request) const {
  v1::SubmitJobRequest submission;
  *submission.mutable_request() = std::move(request);
  // Not stoppable: that could leave a job whose id nobody knows.
  grpc::ClientContext context;
  v1::SubmitJobResponse answer;
  RETURN_IF_ERROR(connection_->ToStatus(
      connection_->stub->SubmitJob(&context, submission, &answer)));
  return answer.job().id();
}

absl::StatusOr<v1::QuantizeModelResponse> Client::Wait(
    const std::string& job_id, const JobProgress& on_progress) const {
  v1::WatchJobRequest request;
  request.set_job_id(job_id);
  StoppableCall call(connection_->stop);
  const auto stream = connection_->stub->WatchJob(call.context(), request);
  v1::Job job;
  for (v1::WatchJobResponse update; stream->Read(&update);) {
    job = std::move(*update.mutable_job());
    if (on_progress) on_progress(job);
  }
  const absl::Status watched = connection_->ToStatus(stream->Finish());
  if (job.state() == v1::JOB_STATE_COMPLETED) {
    return std::move(*job.mutable_result());
  }
  if (job.error().code() != 0) {
    return absl::Status(static_cast<absl::StatusCode>(job.error().code()),
                        job.error().message());
  }
  RETURN_IF_ERROR(watched);
  return absl::InternalError("the server stopped reporting on job " + job_id);
}

absl::Status Client::Cancel(const std::string& job_id) const {
  v1::CancelJobRequest request;
  request.set_job_id(job_id);
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kCancelTimeout);
  v1::CancelJobResponse answer;
  return connection_->ToStatus(
      connection_->stub->CancelJob(&context, request, &answer));
}

absl::StatusOr<v1::InspectModelResponse> Client::Inspect(
    const v1::InspectModelRequest& request) const {
  return connection_->Call(&v1::Quantizer::Stub::InspectModel, request);
}

absl::StatusOr<v1::CompareModelsResponse> Client::Compare(
    const v1::CompareModelsRequest& request) const {
  return connection_->Call(&v1::Quantizer::Stub::CompareModels, request);
}

absl::StatusOr<v1::SplitModelResponse> Client::Split(
    const v1::SplitModelRequest& request) const {
  return connection_->Call(&v1::Quantizer::Stub::SplitModel, request);
}

absl::Status Client::Download(const v1::Blob& blob, ChunkSink sink) const {
  Sha256 hash;
  const auto take = [&](std::string_view bytes) {
    hash.Update(bytes);
    return sink(bytes);
  };
  if (blob.data().size() == blob.digest().size_bytes()) {
    RETURN_IF_ERROR(take(blob.data()));
  } else {
    v1::DownloadBlobRequest request;
    *request.mutable_digest() = blob.digest();
    StoppableCall call(connection_->stop);
    const auto stream =
        connection_->stub->DownloadBlob(call.context(), request);
    for (v1::DownloadBlobResponse chunk; stream->Read(&chunk);) {
      RETURN_IF_ERROR(take(chunk.data()));
    }
    RETURN_IF_ERROR(connection_->ToStatus(stream->Finish()));
  }
  if (hash.FinishHex() == blob.digest().sha256()) return absl::OkStatus();
  return absl::DataLossError("the download does not match its digest");
}

}  // namespace quantd
