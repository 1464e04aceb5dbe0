#ifndef QUANTD_SERVER_SERVER_H_
#define QUANTD_SERVER_SERVER_H_

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/jobs/job_queue.h"
#include "server/jobs/memory_job_queue.h"
#include "server/metrics.h"
#include "server/rpc/rpc_server.h"
#include "server/store/blob_store.h"
#include "server/worker/light_worker.h"
#include "server/worker/worker_pool.h"

namespace quantd {

struct ServerOptions {
  // HOST:PORT or unix:PATH. Port 0 takes any free port.
  std::string listen = "127.0.0.1:50051";
  // HOST:PORT, or empty for no metrics.
  std::string metrics_listen = "127.0.0.1:9464";
  std::filesystem::path data_folder = "quantd-data";
  QueueLimits queue;
  PoolOptions pool;
};

// The parts of quantd, put together. It serves from Start until it is
// destroyed.
class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      const ServerOptions& options);

  ~Server();

  // As in the options, with the ports that were bound.
  const std::string& address() const { return address_; }
  const std::string& metrics_address() const { return metrics_address_; }

  const Metrics& metrics() const { return metrics_; }

 private:
  explicit Server(const ServerOptions& options);

  Metrics metrics_;
  BlobStore store_;
  const std::unique_ptr<JobQueue> queue_;
  LightWorker light_worker_;
  std::unique_ptr<RpcServer> rpc_;
  std::unique_ptr<WorkerPool> pool_;
  std::string address_;
  std::string metrics_address_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_SERVER_H_
