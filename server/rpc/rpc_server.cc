#include "server/rpc/rpc_server.h"

#include <chrono>
#include <memory>
#include <string>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "grpc/grpc.h"
#include "grpc/impl/channel_arg_names.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/rpc/job_answers.h"
#include "server/rpc/quantizer_service.h"
#include "server/rpc/tls_files.h"

namespace quantd {
namespace {

// Clients may ping every 30 s. The margin is for pings that arrive unevenly.
constexpr int kMinPingIntervalMs = 20'000;
// Ends the calls of a client whose machine has vanished.
constexpr int kOwnPingIntervalMs = 120'000;
constexpr int kUploadWindowBytes = 512 << 10;

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> Credentials(
    const RpcOptions& options) {
  if (options.tls_cert.empty() && options.tls_key.empty() &&
      options.tls_client_ca.empty()) {
    return grpc::InsecureServerCredentials();
  }
  ASSIGN_OR_RETURN(const TlsFiles files,
                   ReadTlsFiles({"--tls-cert", options.tls_cert},
                                {"--tls-key", options.tls_key},
                                {"--tls-client-ca", options.tls_client_ca}));
  grpc::SslServerCredentialsOptions tls(
      options.tls_client_ca.empty()
          ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
          : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = files.authorities;
  tls.pem_key_cert_pairs.push_back(
      {files.private_key, files.certificate_chain});
  return grpc::SslServerCredentials(tls);
}

}  // namespace

RpcServer::RpcServer() = default;

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(
    const RpcOptions& options, const Backend& backend) {
  auto rpc = absl::WrapUnique(new RpcServer());
  rpc->service_ =
      std::make_unique<QuantizerService>(backend, options.stall_timeout);
  ASSIGN_OR_RETURN(const auto credentials, Credentials(options));
  RETURN_IF_ERROR(rpc->Listen(options.listen, credentials));
  return rpc;
}

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::StartHealthOnly(
    const std::string& address) {
  auto rpc = absl::WrapUnique(new RpcServer());
  RETURN_IF_ERROR(rpc->Listen(address, grpc::InsecureServerCredentials()));
  return rpc;
}

absl::Status RpcServer::Listen(
    const std::string& address,
    const std::shared_ptr<grpc::ServerCredentials>& credentials) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, credentials, &port_);
  if (service_ != nullptr) {
    builder.RegisterService(service_.get());
    builder.SetMaxReceiveMessageSize(kMaxRpcMessageBytes);
  }
  // By default a second server would silently share the port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(
      GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
      kMinPingIntervalMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kOwnPingIntervalMs);
  // Left to itself, gRPC widens the window for as long as an upload lasts, and
  // buffers all of it when the disk is slower than the network.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                             kUploadWindowBytes);
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", address,
                     ": it is taken, or is not an address that this user can "
                     "bind on this host"));
  }
  server_->GetHealthCheckService()->SetServingStatus(
      v1::Quantizer::service_full_name(), true);
  return absl::OkStatus();
}

RpcServer::~RpcServer() {
  if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
}

void RpcServer::DropConnections() {
  grpc_server_cancel_all_calls(server_->c_server());
}

void RpcServer::ReportNotServing() {
  server_->GetHealthCheckService()->Shutdown();
}

void RpcServer::EndWaits() {
  if (service_ != nullptr) service_->EndWaits();
}

}  // namespace quantd
