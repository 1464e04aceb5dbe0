#include "server/rpc/rpc_server.h"

#include <chrono>
#include <memory>
#include <string>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "grpc/impl/channel_arg_names.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "server/rpc/quantizer_service.h"

namespace quantd {
namespace {

constexpr std::chrono::milliseconds kShutdownGrace(250);
// Clients may ping every 30 s. The margin is for pings that arrive unevenly.
constexpr int kMinPingIntervalMs = 20'000;
constexpr int kUploadWindowBytes = 512 << 10;

}  // namespace

RpcServer::RpcServer() = default;

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(
    const std::string& address, JobQueue& queue, BlobStore& store,
    LightWorker& light_worker, Metrics& metrics) {
  auto rpc = absl::WrapUnique(new RpcServer());
  rpc->service_ =
      std::make_unique<QuantizerService>(queue, store, light_worker, metrics);

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials(),
                           &rpc->port_);
  builder.RegisterService(rpc->service_.get());
  builder.SetMaxReceiveMessageSize(kMaxRpcMessageBytes);
  // By default a second server would silently share the port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(
      GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
      kMinPingIntervalMs);
  // Left to itself, gRPC widens the window for as long as an upload lasts, and
  // buffers all of it when the disk is slower than the network.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                             kUploadWindowBytes);
  rpc->server_ = builder.BuildAndStart();
  if (rpc->server_ == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", address,
                     ": it is taken, or is not an address that this user can "
                     "bind on this host"));
  }
  rpc->server_->GetHealthCheckService()->SetServingStatus(
      v1::Quantizer::service_full_name(), true);
  return rpc;
}

RpcServer::~RpcServer() {
  if (server_ == nullptr) return;
  server_->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
}

void RpcServer::ReportNotServing() {
  server_->GetHealthCheckService()->Shutdown();
}

}  // namespace quantd
