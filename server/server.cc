#include "server/server.h"

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/jobs/memory_job_queue.h"
#include "server/rpc/rpc_server.h"
#include "server/store/data_folder.h"
#include "server/worker/worker_pool.h"

namespace quantd {
namespace {

// Both libraries would guess at a missing part, and a bare port would listen
// beyond loopback.
absl::StatusOr<std::string> HostOf(std::string_view flag,
                                   std::string_view address) {
  const size_t colon = address.rfind(':');
  int port = 0;
  if (colon == std::string_view::npos || colon == 0 ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port < 0 ||
      port > 65535) {
    return absl::InvalidArgumentError(
        absl::StrCat(flag, ": expected HOST:PORT, got '", address, "'"));
  }
  return std::string(address.substr(0, colon));
}

}  // namespace

Server::Server(const ServerOptions& options)
    : store_(options.data_folder),
      queue_(std::make_unique<MemoryJobQueue>(options.queue, metrics_)),
      light_worker_({options.pool.executable, options.data_folder,
                     options.pool.threads_per_worker},
                    metrics_) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    const ServerOptions& options) {
  const bool on_tcp = !options.listen.starts_with("unix:");
  const bool with_metrics = !options.metrics_listen.empty();
  std::string host;
  std::string metrics_host;
  if (on_tcp) {
    ASSIGN_OR_RETURN(host, HostOf("--listen", options.listen));
  }
  if (with_metrics) {
    ASSIGN_OR_RETURN(metrics_host,
                     HostOf("--metrics-listen", options.metrics_listen));
  }
  RETURN_IF_ERROR(PrepareDataFolder(options.data_folder));

  auto server = absl::WrapUnique(new Server(options));
  ASSIGN_OR_RETURN(server->pool_,
                   WorkerPool::Start(options.pool, options.data_folder,
                                     *server->queue_, server->metrics_));
  ASSIGN_OR_RETURN(
      server->rpc_,
      RpcServer::Start(options.listen, *server->queue_, server->store_,
                       server->light_worker_, server->metrics_));
  server->address_ =
      on_tcp ? absl::StrCat(host, ":", server->rpc_->port()) : options.listen;
  if (with_metrics) {
    ASSIGN_OR_RETURN(const int port,
                     server->metrics_.Serve(options.metrics_listen));
    server->metrics_address_ = absl::StrCat(metrics_host, ":", port);
  }
  return server;
}

Server::~Server() {
  if (rpc_ != nullptr) rpc_->ReportNotServing();
  // Jobs end before the connections do, so that their callers learn why.
  pool_.reset();
  rpc_.reset();
}

}  // namespace quantd
