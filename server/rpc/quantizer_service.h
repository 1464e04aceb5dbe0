#ifndef QUANTD_SERVER_RPC_QUANTIZER_SERVICE_H_
#define QUANTD_SERVER_RPC_QUANTIZER_SERVICE_H_

#include <atomic>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/status.h"
#include "grpcpp/support/sync_stream.h"
#include "quantd/v1/service.grpc.pb.h"
#include "server/rpc/backend.h"
#include "server/rpc/stall_watch.h"
#include "server/tenant.h"

namespace quantd {

// The RPCs of service.proto. Each call holds a thread until it ends.
class QuantizerService final : public v1::Quantizer::Service {
 public:
  QuantizerService(const Backend& backend, absl::Duration stall_timeout)
      : backend_(backend), stalls_(stall_timeout) {}

  // From now on, calls that would wait end with Unavailable.
  void EndWaits() { waits_ended_ = true; }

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
  grpc::Status ListJobs(grpc::ServerContext* context,
                        const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* response) override;
  grpc::Status DeleteJob(grpc::ServerContext* context,
                         const v1::DeleteJobRequest* request,
                         v1::DeleteJobResponse* response) override;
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
  grpc::Status Handle(grpc::ServerContext& context, std::string_view method,
                      absl::FunctionRef<absl::Status(const Tenant&)> body);

  // OK while the call should go on waiting.
  absl::Status CheckWanted(const grpc::ServerContext& context) const;

  absl::StatusOr<JobRecord> Submit(const grpc::ServerContext& context,
                                   const Tenant& tenant, server::Work work);

  // Waits for another revision, unless the caller leaves first.
  absl::StatusOr<JobRecord> AwaitChange(const grpc::ServerContext& context,
                                        const JobRecord& seen);

  // Submits a job and waits for it. Cancels one that no call could pick up.
  absl::StatusOr<server::Outcome> RunJob(const grpc::ServerContext& context,
                                         const Tenant& tenant,
                                         server::Work work);

  const Backend backend_;
  StallWatch stalls_;
  std::atomic<bool> waits_ended_ = false;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_RPC_QUANTIZER_SERVICE_H_
