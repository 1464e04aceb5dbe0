#ifndef QUANTD_SERVER_RPC_RPC_SERVER_H_
#define QUANTD_SERVER_RPC_RPC_SERVER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/options.h"
#include "server/rpc/backend.h"

namespace grpc {
class Server;
class ServerCredentials;
}  // namespace grpc

namespace quantd {

class QuantizerService;

// Serves the Quantizer, health and reflection. This header needs none of
// gRPC's, which are slow to compile.
class RpcServer {
 public:
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(
      const RpcOptions& options, const Backend& backend);

  // Without the Quantizer, and without TLS, which Kubernetes' probes lack.
  static absl::StatusOr<std::unique_ptr<RpcServer>> StartHealthOnly(
      const std::string& address);

  // gRPC answers CANCELLED to calls that arrive while it shuts down, and
  // clients do not retry that. So end the process instead, if there may be
  // clients.
  ~RpcServer();

  // The TCP port that was bound. Meaningless for a Unix socket.
  int port() const { return port_; }

  // Makes health checks say NOT_SERVING from now on.
  void ReportNotServing();

  // From now on, calls that would wait for a job end with Unavailable.
  void EndWaits();

  // Their calls end with Unavailable.
  void DropConnections();

 private:
  RpcServer();

  absl::Status Listen(
      const std::string& address,
      const std::shared_ptr<grpc::ServerCredentials>& credentials);

  std::unique_ptr<QuantizerService> service_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_RPC_RPC_SERVER_H_
