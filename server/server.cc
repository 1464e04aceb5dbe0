#include "server/server.h"

#include <string_view>
#include <utility>

#include "absl/log/log.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/address.h"
#include "server/jobs/collector.h"
#include "server/jobs/local_dispatcher.h"
#include "server/jobs/sqlite_job_queue.h"
#include "server/jobs/stored_job_queue.h"
#include "server/store/bucket.h"
#include "server/store/bucket_blobs.h"
#include "server/store/data_folder.h"
#include "server/store/folder_objects.h"
#include "server/store/scratch_folders.h"
#include "server/temporal/temporal_dispatcher.h"

namespace quantd {
namespace {

// Work that would take longer than this is no light work.
constexpr absl::Duration kLightWorkLimit = absl::Minutes(2);
// By how much a blob in a bucket may outlast its grace, to spare writes.
constexpr absl::Duration kLongestUse = absl::Minutes(5);
constexpr std::chrono::seconds kScrapePatience{3};
// Time for the caller of a job that has just ended to start its downloads.
constexpr absl::Duration kLinger = absl::Seconds(1);
// Time for calls to notice that the server stops.
constexpr absl::Duration kLastCallGrace = absl::Milliseconds(250);

absl::Status CheckAddresses(const ServerOptions& options) {
  if (!options.metrics_listen.empty()) {
    RETURN_IF_ERROR(
        CheckHostAndPort("--metrics-listen", options.metrics_listen));
  }
  if (!options.health_listen.empty()) {
    RETURN_IF_ERROR(CheckHostAndPort("--health-listen", options.health_listen));
  }
  const RpcOptions& rpc = options.rpc;
  if (options.role == Role::kWorker || IsUnixSocket(rpc.listen)) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(CheckHostAndPort("--listen", rpc.listen));
  if (IsLoopback(rpc.listen)) return absl::OkStatus();
  if (rpc.tokens_file.empty() && rpc.tls_client_ca.empty() && !rpc.insecure) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--listen ", rpc.listen,
        " would let anyone on the network in; give --tokens-file or "
        "--tls-client-ca, or allow that with --insecure"));
  }
  if (rpc.tls_cert.empty()) {
    LOG(WARNING) << "without --tls-cert, models and tokens cross the network "
                    "unencrypted";
  }
  return absl::OkStatus();
}

FolderUse UseOfFolder(const ServerOptions& options) {
  if (!options.store.empty()) return FolderUse::kCache;
  return options.temporal.address.empty() ? FolderUse::kOneServer
                                          : FolderUse::kCluster;
}

}  // namespace

Server::Server(const ServerOptions& options, UniqueFd folder_lock)
    : options_(options),
      folder_lock_(std::move(folder_lock)),
      gate_(options.rpc, metrics_),
      memory_guard_(options.pool.memory_ceiling) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    const ServerOptions& options) {
  RETURN_IF_ERROR(CheckAddresses(options));
  ASSIGN_OR_RETURN(UniqueFd lock,
                   OpenDataFolder(options.data_folder, UseOfFolder(options)));
  auto server = absl::WrapUnique(new Server(options, std::move(lock)));
  RETURN_IF_ERROR(server->CheckConfinement());
  RETURN_IF_ERROR(server->OpenStore());
  RETURN_IF_ERROR(server->OpenQueue());
  // A start that fails on a port must not have taken any job.
  RETURN_IF_ERROR(server->StartServing());
  if (options.role != Role::kApi) {
    RETURN_IF_ERROR(server->StartWorking());
  }
  return server;
}

absl::Status Server::CheckConfinement() {
  confinement_ = ProbeConfinement(options_.data_folder / "format-version");
  const auto note = [&](const char* mechanism, const absl::Status& works,
                        const char* exposed) {
    metrics_.SetConfined(mechanism, works.ok());
    if (works.ok()) return works;
    const std::string message = absl::StrCat("workers can reach ", exposed,
                                             ", since ", works.message());
    if (options_.require_confinement) {
      return absl::FailedPreconditionError("--require-confinement: " + message);
    }
    LOG(WARNING) << message;
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(note("landlock", confinement_.files, "the server's files"));
  return note("seccomp", confinement_.system_calls,
              "the network and other processes");
}

absl::Status Server::OpenStore() {
  const auto on_damage = [this](const std::string& name) {
    metrics_.BlobDamaged(name);
  };
  const std::filesystem::path& folder = options_.data_folder;
  if (options_.store.empty()) {
    objects_ = OpenFolderObjects(folder);
    store_ = std::make_unique<FolderBlobs>(
        folder,
        options_.is_private ? Durability::kTemporary : Durability::kFlushed,
        on_damage);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(
      objects_,
      OpenBucket(options_.store, [this](std::string_view method, bool failed) {
        metrics_.StoreRequested(method, failed);
      }));
  if (options_.temporal.address.empty()) {
    ASSIGN_OR_RETURN(
        claim_, BucketClaim::ForOneServer(*objects_, folder,
                                          options_.temporal.lease_timeout));
  } else {
    RETURN_IF_ERROR(BucketClaim::ForCluster(*objects_));
  }
  const PieceStore::Options pieces = {
      .use_lasts = std::min(options_.gc.grace / 4, kLongestUse)};
  store_ = std::make_unique<BucketBlobs>(*objects_, pieces, folder,
                                         options_.cache_bytes, on_damage);
  // What a crash left. The bucket has all that is worth keeping.
  ASSIGN_OR_RETURN(const auto scratch_folders, ListScratchFolders(folder));
  std::ranges::for_each(scratch_folders, RemoveScratchFolder);
  return absl::OkStatus();
}

absl::Status Server::OpenQueue() {
  if (UseOfFolder(options_) == FolderUse::kOneServer) {
    ASSIGN_OR_RETURN(queue_, OpenSqliteJobQueue(options_, metrics_));
  } else {
    ASSIGN_OR_RETURN(std::unique_ptr<Dispatcher> dispatcher,
                     options_.temporal.address.empty()
                         ? MakeLocalDispatcher()
                         : ConnectTemporal(options_.temporal, metrics_));
    ASSIGN_OR_RETURN(
        queue_, OpenStoredJobQueue(options_, *objects_, std::move(dispatcher),
                                   metrics_));
  }
  light_worker_.emplace(
      WorkerOptions{.data_folder = options_.data_folder,
                    .threads = options_.pool.threads_per_worker,
                    .memory_limit = options_.pool.worker_memory_limit,
                    .time_limit = options_.is_private ? absl::InfiniteDuration()
                                                      : kLightWorkLimit,
                    .confinement = confinement_},
      memory_guard_, metrics_);
  lifecycle_.emplace(*queue_, metrics_);
  cache_.emplace(options_, *queue_, *objects_, *store_);
  intake_.emplace(options_, *queue_, *lifecycle_, *cache_, *store_,
                  *light_worker_, metrics_);
  return absl::OkStatus();
}

absl::Status Server::StartServing() {
  const auto announce = [this](std::string_view what, std::string_view address,
                               int port) {
    absl::StrAppend(&announcement_, what, " on ", WithPort(address, port),
                    "\n");
  };
  if (options_.role != Role::kWorker) {
    RETURN_IF_ERROR(gate_.LoadTokens());
    ASSIGN_OR_RETURN(
        rpc_, RpcServer::Start(options_.rpc, {gate_, *intake_, *lifecycle_,
                                              *queue_, *store_, metrics_}));
    announce("listening", options_.rpc.listen, rpc_->port());
  }
  if (!options_.metrics_listen.empty()) {
    ASSIGN_OR_RETURN(
        const int port,
        metrics_.Serve(options_.metrics_listen, [this] { RefreshGauges(); }));
    announce("metrics", options_.metrics_listen, port);
  }
  if (!options_.health_listen.empty()) {
    ASSIGN_OR_RETURN(health_,
                     RpcServer::StartHealthOnly(options_.health_listen));
    announce("health", options_.health_listen, health_->port());
  }
  return absl::OkStatus();
}

absl::Status Server::StartWorking() {
  ASSIGN_OR_RETURN(
      pool_,
      WorkerPool::Start(options_, {*queue_, *lifecycle_, *cache_, *store_,
                                   memory_guard_, metrics_, confinement_}));
  if (options_.is_private) return absl::OkStatus();
  collector_.emplace(absl::ZeroDuration(), options_.gc.interval,
                     [this](const absl::Notification& stop) {
                       queue_->RunAlone([&] {
                         const absl::StatusOr<uint64_t> removed =
                             CollectGarbage(options_, *queue_, *cache_,
                                            *objects_, *store_, stop);
                         if (removed.ok()) {
                           metrics_.gc_removed_bytes.Increment(*removed);
                         } else if (!stop.HasBeenNotified()) {
                           LOG(ERROR) << "garbage collection failed: "
                                      << removed.status().message();
                         }
                       });
                     });
  return absl::OkStatus();
}

void Server::RefreshGauges() {
  metrics_.store_budget_bytes.Set(options_.gc.disk_budget);
  metrics_.disk_free_bytes.Set(store_->local().FreeBytes());
  // A store that hangs must not make the node look dead.
  const absl::MutexLock lock(gauges_mutex_);
  if (!gauges_read_.valid() || gauges_read_.wait_for(std::chrono::seconds(0)) ==
                                   std::future_status::ready) {
    gauges_read_ =
        std::async(std::launch::async, [this] { ReadGaugesFromStore(); });
  }
  gauges_read_.wait_for(kScrapePatience);
}

// While the store is away they stay as they were. At zero, an autoscaler would
// take the workers away.
void Server::ReadGaugesFromStore() {
  const absl::StatusOr<Backlog> backlog = queue_->Count();
  if (!backlog.ok()) return;
  metrics_.queue_depth.Set(backlog->queued);
  metrics_.unfinished_jobs.Set(backlog->unfinished);
  if (const auto last = LastCollection(*objects_); last.ok()) {
    metrics_.store_bytes.Set(last->kept_bytes);
    metrics_.gc_last_success.Set(last->unix_seconds);
  }
}

void Server::ReloadTokens() {
  if (rpc_ == nullptr || options_.rpc.tokens_file.empty()) return;
  if (const absl::Status status = gate_.LoadTokens(); status.ok()) {
    LOG(INFO) << "reloaded the tokens";
  } else {
    LOG(ERROR) << "keeping the old tokens: " << status.message();
  }
}

void Server::Drain(absl::FunctionRef<bool()> pause) {
  const absl::Time deadline = absl::Now() + options_.drain_timeout;
  const auto wait = [&] { return absl::Now() < deadline && pause(); };
  intake_->Close();
  gate_.BeginDrain();
  if (pool_ != nullptr) pool_->StartNoMore();
  for (RpcServer* server : {rpc_.get(), health_.get()}) {
    if (server != nullptr) server->ReportNotServing();
  }
  const bool was_busy = pool_ != nullptr && !pool_->IsIdle();
  while (pool_ != nullptr && !pool_->IsIdle()) {
    if (!wait()) return;
  }
  if (rpc_ == nullptr) return;
  // An API server's jobs end elsewhere, so its calls may go on waiting.
  if (pool_ != nullptr) rpc_->EndWaits();
  const absl::Time drained = was_busy ? absl::Now() : absl::InfinitePast();
  while (absl::Now() < std::max(drained, gate_.LastAwaited()) + kLinger &&
         wait()) {
  }
}

void Server::Stop() {
  pool_.reset();
  collector_.reset();
  gate_.Close();
  if (rpc_ != nullptr) {
    rpc_->EndWaits();
    while (!gate_.AwaitEmpty(kLastCallGrace)) rpc_->DropConnections();
  }
  metrics_.StopServing();
  if (const absl::MutexLock lock(gauges_mutex_); gauges_read_.valid()) {
    gauges_read_.get();
  }
  intake_.reset();
  cache_.reset();
  lifecycle_.reset();
  queue_.reset();
  claim_.reset();
  light_worker_.reset();
}

Server::~Server() { Stop(); }

}  // namespace quantd
