#ifndef QUANTD_SERVER_SERVER_H_
#define QUANTD_SERVER_SERVER_H_

#include <future>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/jobs/intake.h"
#include "server/jobs/job_queue.h"
#include "server/jobs/lifecycle.h"
#include "server/jobs/result_cache.h"
#include "server/metrics.h"
#include "server/options.h"
#include "server/periodic.h"
#include "server/rpc/gate.h"
#include "server/rpc/rpc_server.h"
#include "server/store/blob_store.h"
#include "server/store/bucket_claim.h"
#include "server/store/object_store.h"
#include "server/unique_fd.h"
#include "server/worker/light_worker.h"
#include "server/worker/worker_pool.h"

namespace quantd {

// The parts of quantd, put together. It serves from Start until Stop.
class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      const ServerOptions& options);

  ~Server();

  // A line for each address that it serves, with the port that was bound.
  const std::string& announcement() const { return announcement_; }

  // Keeps the old tokens if the file is at fault.
  void ReloadTokens();

  // Takes no more jobs, and lets running ones end within the drain timeout.
  // `pause` waits a moment, and returns false to cut the drain short.
  void Drain(absl::FunctionRef<bool()> pause);

  // Puts running jobs back in the queue, and ends the calls and the workers.
  // Later calls get Unavailable. See ~RpcServer for how to end the process.
  void Stop();

 private:
  Server(const ServerOptions& options, UniqueFd folder_lock);

  absl::Status CheckConfinement();
  absl::Status OpenStore();
  absl::Status OpenQueue();
  absl::Status StartServing();
  absl::Status StartWorking();
  void RefreshGauges();
  void ReadGaugesFromStore();

  const ServerOptions options_;
  const UniqueFd folder_lock_;
  Metrics metrics_;
  Confinement confinement_;
  std::unique_ptr<ObjectStore> objects_;
  std::unique_ptr<BucketClaim> claim_;
  std::unique_ptr<BlobStore> store_;
  Gate gate_;
  MemoryGuard memory_guard_;
  std::optional<LightWorker> light_worker_;
  std::unique_ptr<JobQueue> queue_;
  std::optional<Lifecycle> lifecycle_;
  std::optional<ResultCache> cache_;
  std::optional<Intake> intake_;
  // Each of these is absent where the role or the flags leave it out.
  std::unique_ptr<RpcServer> rpc_;
  std::unique_ptr<RpcServer> health_;
  std::unique_ptr<WorkerPool> pool_;
  std::optional<Periodic> collector_;
  std::string announcement_;
  absl::Mutex gauges_mutex_;
  std::future<void> gauges_read_ ABSL_GUARDED_BY(gauges_mutex_);
};

}  // namespace quantd

#endif  // QUANTD_SERVER_SERVER_H_
