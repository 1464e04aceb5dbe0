// The RPCs, against a real server on loopback. scripted_quantd.cc explains the
// scripts that stand in for models.
#include <chrono>
#include <csignal>
#include <cstdint>
#include <fstream>
#include <future>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "google/protobuf/unknown_field_set.h"
#include "grpcpp/create_channel.h"
#include "quantd/v1/service.grpc.pb.h"
#include "server/server.h"
#include "server/store/blob_key.h"
#include "tests/server/test_support.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

using absl::StatusCode;
using testing::AllOf;
using testing::HasSubstr;
using Stub = v1::Quantizer::Stub;

template <typename T>
absl::StatusOr<T> ValueOrError(const grpc::Status& status, T value) {
  if (status.ok()) return value;
  return absl::Status(static_cast<StatusCode>(status.error_code()),
                      status.error_message());
}

v1::QuantizeModelRequest Script(const std::string& script,
                                const std::string& request_id = "") {
  v1::QuantizeModelRequest request;
  request.mutable_model()->mutable_onnx()->set_data(script);
  request.set_request_id(request_id);
  return request;
}

v1::Digest DigestOf(std::string_view bytes) {
  return BlobKey::Of(Tenant::Default(), bytes).ToDigest();
}

template <typename Request>
Request ForJob(const std::string& id) {
  Request request;
  request.set_job_id(id);
  return request;
}

class RpcTest : public testing::Test {
 protected:
  struct Chunk {
    uint64_t offset;
    std::string data;
  };

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(
      grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                   Response*),
      const Request& request, grpc::ClientContext* context = nullptr) {
    grpc::ClientContext own;
    Response response;
    const grpc::Status status =
        (*stub_.*method)(context ? context : &own, request, &response);
    return ValueOrError(status, response);
  }

  auto Quantize(const v1::QuantizeModelRequest& request,
                grpc::ClientContext* context = nullptr) {
    return Call(&Stub::QuantizeModel, request, context);
  }

  auto QuantizeInBackground(const v1::QuantizeModelRequest& request,
                            grpc::ClientContext* context = nullptr) {
    return std::async(std::launch::async,
                      [=, this] { return Quantize(request, context); });
  }

  std::string Submit(const v1::QuantizeModelRequest& request) {
    v1::SubmitJobRequest submit;
    *submit.mutable_request() = request;
    return Must(Call(&Stub::SubmitJob, submit)).job().id();
  }

  v1::Job Get(const std::string& id) {
    return Must(Call(&Stub::GetJob, ForJob<v1::GetJobRequest>(id))).job();
  }

  absl::StatusOr<uint64_t> Upload(const v1::Digest& digest,
                                  const std::vector<Chunk>& chunks) {
    grpc::ClientContext context;
    v1::UploadBlobResponse response;
    const auto writer = stub_->UploadBlob(&context, &response);
    v1::UploadBlobRequest message;
    *message.mutable_digest() = digest;
    for (const Chunk& chunk : chunks) {
      message.set_offset(chunk.offset);
      message.set_data(chunk.data);
      writer->Write(message);
      message.clear_digest();
    }
    writer->WritesDone();
    const grpc::Status status = writer->Finish();
    return ValueOrError(status, response.committed_bytes());
  }

  absl::StatusOr<std::string> Download(const v1::Digest& digest,
                                       uint64_t offset = 0) {
    grpc::ClientContext context;
    v1::DownloadBlobRequest request;
    *request.mutable_digest() = digest;
    request.set_offset(offset);
    const auto reader = stub_->DownloadBlob(&context, request);
    std::string bytes;
    for (v1::DownloadBlobResponse r; reader->Read(&r);) bytes += r.data();
    return ValueOrError(reader->Finish(), bytes);
  }

  auto FindMissing(const v1::Digest& digest) {
    v1::FindMissingBlobsRequest request;
    *request.add_digests() = digest;
    return Call(&Stub::FindMissingBlobs, request);
  }

  bool EventuallyMeasures(const std::string& line) {
    return Eventually([&] {
      return server_->metrics().ToText().find(line + "\n") != std::string::npos;
    });
  }

  std::string AwaitScript() { return "await " + release_.string(); }
  void Release() { std::ofstream(release_).close(); }

  const ScratchFolder folder_;
  const std::filesystem::path release_ = folder_.path() / "release";
  std::unique_ptr<Server> server_ = Must(Server::Start({
      .listen = "127.0.0.1:0",
      .metrics_listen = "",
      .data_folder = folder_.path(),
      .queue = {.max_queued_jobs = 1},
      .pool = {.executable = SCRIPTED_QUANTD},
  }));
  const std::unique_ptr<Stub> stub_ =
      v1::Quantizer::NewStub(grpc::CreateChannel(
          server_->address(), grpc::InsecureChannelCredentials()));
};

TEST_F(RpcTest, QuantizeModelAnswersWithDataAndDigests) {
  v1::QuantizeModelRequest request = Script("model");
  (*request.mutable_model()->mutable_external_data())["w"].set_data("weights");
  const v1::QuantizeModelResponse response = Must(Quantize(request));
  EXPECT_EQ(response.model().onnx().data(), "model");
  EXPECT_EQ(response.model().external_data().at("w").data(), "weights");
  EXPECT_EQ(Must(Download(response.model().onnx().digest())), "model");
  EXPECT_EQ(Get(response.job_id()).result().model().onnx().data(), "model");
  EXPECT_TRUE(
      EventuallyMeasures(R"(duration_seconds_sum{stage="calibrate"} 2)"));
  EXPECT_TRUE(EventuallyMeasures(R"({code="OK",method="QuantizeModel"} 1)"));
}

TEST_F(RpcTest, ALargeModelGoesInInlineAndComesBackByDigest) {
  const std::string model(100 << 20, 'm');
  const v1::Blob onnx = Must(Quantize(Script(model))).model().onnx();
  EXPECT_EQ(onnx.data().size(), 0);
  EXPECT_TRUE(Must(Download(onnx.digest())) == model);
}

TEST_F(RpcTest, EachCallHasItsOwnInlineLimitAndGetJobHasTheFirst) {
  v1::QuantizeModelRequest request = Script("model", "id");
  request.set_max_inline_bytes(0);
  const v1::QuantizeModelResponse first = Must(Quantize(request));
  EXPECT_EQ(first.model().onnx().data(), "");
  request.clear_max_inline_bytes();
  EXPECT_EQ(Must(Quantize(request)).model().onnx().data(), "model");
  EXPECT_EQ(Get(first.job_id()).result().model().onnx().data(), "");
}

TEST_F(RpcTest, AMissedRequirementIsOkWithNoModel) {
  const v1::QuantizeModelResponse response = Must(Quantize(Script("miss")));
  EXPECT_TRUE(response.has_report());
  EXPECT_FALSE(response.has_model());
  EXPECT_FALSE(Get(response.job_id()).result().has_model());
}

TEST_F(RpcTest, UnknownOptionsReachTheEngine) {
  v1::QuantizeModelRequest request = Script("model");
  request.mutable_options()->mutable_unknown_fields()->AddVarint(999, 1);
  EXPECT_EQ(Must(Quantize(request)).report().options().SerializeAsString(),
            request.options().SerializeAsString());
}

TEST_F(RpcTest, ErrorsArriveWithTheirCodeWhateverTheirText) {
  EXPECT_THAT(Quantize(Script("invalid")),
              FailsWith(StatusCode::kInvalidArgument,
                        AllOf(HasSubstr(R"(node '\xff)"), HasSubstr("wrong"))));
  EXPECT_THAT(Quantize(Script("crash")),
              FailsWith(StatusCode::kInternal, HasSubstr("SIGSEGV")));
  EXPECT_THAT(Quantize(Script("model", std::string(257, 'i'))),
              FailsWith(StatusCode::kInvalidArgument, HasSubstr("request_id")));
  EXPECT_THAT(
      Call(&Stub::GetJob, ForJob<v1::GetJobRequest>(std::string(50'000, 'j'))),
      FailsWith(StatusCode::kNotFound, HasSubstr("no job")));
  EXPECT_TRUE(EventuallyMeasures(R"({code="NOT_FOUND",method="GetJob"} 1)"));
}

TEST_F(RpcTest, RefusalsDoNotWaitForABusyWorker) {
  Submit(Script("hang"));
  ASSERT_TRUE(EventuallyMeasures("quantd_busy_workers 1"));
  v1::QuantizeModelRequest missing;
  *missing.mutable_model()->mutable_onnx()->mutable_digest() = DigestOf("new");
  EXPECT_THAT(Quantize(missing), FailsWith(StatusCode::kFailedPrecondition,
                                           HasSubstr("UploadBlob")));
  Submit(Script("model"));
  EXPECT_THAT(Quantize(Script("model")),
              FailsWith(StatusCode::kResourceExhausted, HasSubstr("full")));
}

TEST_F(RpcTest, ADroppedCallStopsItsJob) {
  grpc::ClientContext context;
  auto call = QuantizeInBackground(Script("hang"), &context);
  EXPECT_TRUE(EventuallyMeasures("quantd_busy_workers 1"));
  context.TryCancel();
  EXPECT_EQ(call.get().status().code(), StatusCode::kCancelled);
  EXPECT_TRUE(Quantize(Script("model")).ok());
  EXPECT_TRUE(EventuallyMeasures(R"(jobs_total{outcome="cancelled"} 1)"));
}

TEST_F(RpcTest, ADeadlineStopsItsJob) {
  Must(Quantize(Script("model")));  // Connects before the clock starts.
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() +
                       std::chrono::seconds(2));
  EXPECT_EQ(Quantize(Script("hang"), &context).status().code(),
            StatusCode::kDeadlineExceeded);
  EXPECT_TRUE(EventuallyMeasures(R"(jobs_total{outcome="cancelled"} 1)"));
  EXPECT_TRUE(Quantize(Script("model")).ok());
}

TEST_F(RpcTest, WithARequestIdASecondCallPicksUpTheDroppedJob) {
  const v1::QuantizeModelRequest request = Script(AwaitScript(), "id");
  grpc::ClientContext context;
  auto call = QuantizeInBackground(request, &context);
  EXPECT_TRUE(EventuallyMeasures("quantd_busy_workers 1"));
  context.TryCancel();
  EXPECT_EQ(call.get().status().code(), StatusCode::kCancelled);
  ASSERT_TRUE(EventuallyMeasures(R"("CANCELLED",method="QuantizeModel"} 1)"));

  Release();
  EXPECT_EQ(Must(Quantize(request)).job_id(), Submit(request));
  EXPECT_TRUE(EventuallyMeasures("quantd_queue_wait_seconds_count 1"));
  EXPECT_THAT(Quantize(Script("another model", "id")),
              FailsWith(StatusCode::kAlreadyExists, HasSubstr("'id'")));
}

TEST_F(RpcTest, WatchJobShowsProgressAndEndsWithTheResult) {
  grpc::ClientContext context;
  const auto reader = stub_->WatchJob(
      &context, ForJob<v1::WatchJobRequest>(Submit(Script(AwaitScript()))));
  v1::WatchJobResponse update;
  while (!update.job().has_progress()) ASSERT_TRUE(reader->Read(&update));
  EXPECT_EQ(update.job().state(), v1::JOB_STATE_RUNNING);
  Release();
  ASSERT_TRUE(reader->Read(&update));
  EXPECT_EQ(update.job().result().model().onnx().data(), AwaitScript());
  EXPECT_FALSE(reader->Read(&update));
  EXPECT_TRUE(reader->Finish().ok());
}

TEST_F(RpcTest, DroppingAWatchLeavesTheJobAndCancelJobEndsIt) {
  const std::string id = Submit(Script("hang", "id"));
  ASSERT_TRUE(Eventually([&] { return Get(id).has_progress(); }));
  grpc::ClientContext context;
  const auto reader =
      stub_->WatchJob(&context, ForJob<v1::WatchJobRequest>(id));
  v1::WatchJobResponse update;
  ASSERT_TRUE(reader->Read(&update));
  context.TryCancel();
  ASSERT_TRUE(EventuallyMeasures(R"({code="CANCELLED",method="WatchJob"} 1)"));
  EXPECT_EQ(Get(id).state(), v1::JOB_STATE_RUNNING);

  const v1::Job job =
      Must(Call(&Stub::CancelJob, ForJob<v1::CancelJobRequest>(id))).job();
  EXPECT_EQ(job.state(), v1::JOB_STATE_CANCELLED);
  EXPECT_TRUE(Eventually([&] { return kill(job.progress().done(), 0) != 0; }));
  EXPECT_THAT(Quantize(Script("hang", "id")),
              FailsWith(StatusCode::kCancelled, job.error().message()));
}

TEST_F(RpcTest, ShutdownTellsWaitingCallsWhy) {
  auto call = QuantizeInBackground(Script("hang"));
  EXPECT_TRUE(EventuallyMeasures("quantd_busy_workers 1"));
  server_.reset();
  EXPECT_EQ(call.get().status().code(), StatusCode::kUnavailable);
}

TEST_F(RpcTest, AnUploadResumesAndThenServesAsAModel) {
  const v1::Digest digest = DigestOf("hello");
  EXPECT_EQ(Must(Upload(digest, {{0, "he"}, {2, "l"}})), 3);
  EXPECT_EQ(Must(FindMissing(digest)).missing(0).committed_bytes(), 3);
  EXPECT_EQ(Download(digest).status().code(), StatusCode::kNotFound);
  EXPECT_EQ(Must(Upload(digest, {{3, "lo"}})), 5);
  EXPECT_EQ(Must(FindMissing(digest)).missing_size(), 0);
  EXPECT_EQ(Must(Download(digest, 2)), "llo");
  EXPECT_EQ(Must(Upload(digest, {{0, "h"}})), 5);

  v1::QuantizeModelRequest request;
  *request.mutable_model()->mutable_onnx()->mutable_digest() = digest;
  EXPECT_EQ(Must(Quantize(request)).model().onnx().data(), "hello");
}

TEST_F(RpcTest, AStalledUploadHoldsUpNoOther) {
  v1::UploadBlobRequest first;
  *first.mutable_digest() = DigestOf("hello");
  first.set_data("he");
  grpc::ClientContext context;
  v1::UploadBlobResponse response;
  const auto stalled = stub_->UploadBlob(&context, &response);
  ASSERT_TRUE(stalled->Write(first));
  ASSERT_TRUE(Eventually([&] {
    return Must(FindMissing(first.digest())).missing(0).committed_bytes() == 2;
  }));
  EXPECT_EQ(Must(Upload(first.digest(), {{0, "hello"}})), 5);
  context.TryCancel();
}

TEST_F(RpcTest, RefusesMalformedUploads) {
  const auto invalid = [](const char* text) {
    return FailsWith(StatusCode::kInvalidArgument, HasSubstr(text));
  };
  EXPECT_THAT(Upload(DigestOf("hello"), {}), invalid("must start"));
  EXPECT_THAT(Upload({}, {{0, "hello"}}), invalid("sha256"));
  EXPECT_THAT(FindMissing({}), invalid("sha256"));
  EXPECT_THAT(Download({}), invalid("sha256"));
  EXPECT_THAT(Upload(DigestOf("hello"), {{0, "jello"}}), invalid("discarded"));
  EXPECT_THAT(Upload(DigestOf("hello"), {{0, "he"}, {0, "llo"}}),
              invalid("at offset 2, got 0"));
}

}  // namespace
}  // namespace quantd
