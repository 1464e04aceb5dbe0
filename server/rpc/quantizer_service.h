#ifndef QUANTD_SERVER_RPC_QUANTIZER_SERVICE_H_
#define QUANTD_SERVER_RPC_QUANTIZER_SERVICE_H_

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/status.h"
#include "grpcpp/support/sync_stream.h"
#include "quantd/v1/service.grpc.pb.h"
#include "server/jobs/job_queue.h"
#include "server/metrics.h"
#include "server/store/blob_store.h"
#include "server/tenant.h"
#include "server/worker/light_worker.h"

namespace quantd {

// The largest request or answer. Larger models travel as blobs.
inline constexpr int kMaxRpcMessageBytes = 1 << 30;

// The RPCs of service.proto. Each call holds a thread until it ends.
class QuantizerService final : public v1::Quantizer::Service {
 public:
  QuantizerService(JobQueue& queue, BlobStore& store, LightWorker& light_worker,
                   Metrics& metrics)
      : queue_(queue),
        store_(store),
        light_worker_(light_worker),
        metrics_(metrics) {}

  grpc::Status QuantizeModel(grpc::ServerContext* context,
                             const v1::QuantizeModelRequest* request,
                             v1::QuantizeModelResponse* response) override;
  grpc::Status SubmitJob(grpc::ServerContext* context,
                         const v1::SubmitJobRequest* request,
                         v1::SubmitJobResponse* response) override;
  grpc::Status GetJob(grpc::ServerContext* context,
                      const v1::GetJobRequest* request,
                      v1::GetJobResponse* response) override;
  grpc::Status WatchJob(
      grpc::ServerContext* context, const v1::WatchJobRequest* request,
      grpc::ServerWriter<v1::WatchJobResponse>* writer) override;
  grpc::Status CancelJob(grpc::ServerContext* context,
                         const v1::CancelJobRequest* request,
                         v1::CancelJobResponse* response) override;
  grpc::Status InspectModel(grpc::ServerContext* context,
                            const v1::InspectModelRequest* request,
                            v1::InspectModelResponse* response) override;
  grpc::Status CompareModels(grpc::ServerContext* context,
                             const v1::CompareModelsRequest* request,
                             v1::CompareModelsResponse* response) override;
  grpc::Status SplitModel(grpc::ServerContext* context,
                          const v1::SplitModelRequest* request,
                          v1::SplitModelResponse* response) override;
  grpc::Status FindMissingBlobs(
      grpc::ServerContext* context, const v1::FindMissingBlobsRequest* request,
      v1::FindMissingBlobsResponse* response) override;
  grpc::Status UploadBlob(grpc::ServerContext* context,
                          grpc::ServerReader<v1::UploadBlobRequest>* reader,
                          v1::UploadBlobResponse* response) override;
  grpc::Status DownloadBlob(
      grpc::ServerContext* context, const v1::DownloadBlobRequest* request,
      grpc::ServerWriter<v1::DownloadBlobResponse>* writer) override;

 private:
  // What every RPC goes through: names the caller, and counts the status.
  grpc::Status Handle(std::string_view method,
                      absl::FunctionRef<absl::Status(const Tenant&)> body);

  absl::StatusOr<JobSnapshot> Submit(const Tenant& tenant,
                                     v1::QuantizeModelRequest request);

  absl::StatusOr<server::Outcome> RunTool(const grpc::ServerContext& context,
                                          const Tenant& tenant,
                                          server::Work work);

  // Waits for a revision after `revision`, unless the caller leaves first.
  absl::StatusOr<JobSnapshot> AwaitChange(const grpc::ServerContext& context,
                                          const JobKey& key, uint64_t revision);

  // Puts the job in a response, with its model's data if that fits.
  template <typename Response>
  absl::Status Answer(const Tenant& tenant, const JobSnapshot& snapshot,
                      Response& response);

  JobQueue& queue_;
  BlobStore& store_;
  LightWorker& light_worker_;
  Metrics& metrics_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_RPC_QUANTIZER_SERVICE_H_
