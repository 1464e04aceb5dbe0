#ifndef QUANTD_SERVER_RPC_RPC_SERVER_H_
#define QUANTD_SERVER_RPC_RPC_SERVER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/jobs/job_queue.h"
#include "server/metrics.h"
#include "server/store/blob_store.h"
#include "server/worker/light_worker.h"

namespace grpc {
class Server;
}  // namespace grpc

namespace quantd {

class QuantizerService;

// Serves the Quantizer, health and reflection. This header needs none of
// gRPC's, which are slow to compile.
class RpcServer {
 public:
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(
      const std::string& address, JobQueue& queue, BlobStore& store,
      LightWorker& light_worker, Metrics& metrics);

  // Gives open calls a moment to end, then cancels them.
  ~RpcServer();

  // The TCP port that was bound. Meaningless for a Unix socket.
  int port() const { return port_; }

  // Makes health checks say NOT_SERVING from now on.
  void ReportNotServing();

 private:
  RpcServer();

  std::unique_ptr<QuantizerService> service_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_RPC_RPC_SERVER_H_
