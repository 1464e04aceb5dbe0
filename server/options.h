// The server's settings. flags.cc describes each.
#ifndef QUANTD_SERVER_OPTIONS_H_
#define QUANTD_SERVER_OPTIONS_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/time/time.h"
#include "common/limits.h"
#include "server/logging.h"

namespace quantd {

enum class Role { kAll, kApi, kWorker };

struct RpcOptions {
  std::string listen = "127.0.0.1:50051";
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  std::string tokens_file;
  bool insecure = false;
  int max_calls = 1024;
  absl::Duration stall_timeout = absl::Seconds(60);
};

struct PoolOptions {
  int workers = 1;
  int threads_per_worker = 1;
  uint64_t memory_budget = 0;
  uint64_t worker_memory_limit = 0;
  uint64_t memory_ceiling = 0;  // For MemoryGuard. It has no flag.
  absl::Duration job_timeout = absl::Hours(6);
};

struct RetentionOptions {
  absl::Duration retention = absl::Hours(7 * 24);
  uint64_t disk_budget = 100 * kGiB;
  absl::Duration interval = absl::Minutes(5);
  absl::Duration grace = absl::Hours(1);
};

struct TemporalOptions {
  std::string address;  // Empty for the embedded queue.
  std::string name_space = "default";
  std::string task_queue = "quantd";
  absl::Duration lease_timeout = absl::Seconds(30);
  bool tls = false;  // Each of the others below implies it.
  std::string tls_ca;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_server_name;
  std::string api_key_file;
};

struct ServerOptions {
  Role role = Role::kAll;
  // For one command on a temporary folder: nothing needs to outlast it.
  bool is_private = false;
  std::string metrics_listen = "127.0.0.1:9464";
  std::string health_listen;
  std::filesystem::path data_folder = "quantd-data";
  // A bucket's URL. The data folder is then only a cache.
  std::string store;
  uint64_t cache_bytes = 20 * kGiB;
  // If set, the program copies the data folder into that bucket, and ends.
  std::string copy_to;
  bool require_confinement = false;
  size_t max_queued_jobs = 128;
  bool no_cache = false;
  absl::Duration drain_timeout = absl::Seconds(25);
  LogFormat log_format = LogFormat::kJson;
  RpcOptions rpc;
  PoolOptions pool;
  RetentionOptions gc;
  TemporalOptions temporal;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_OPTIONS_H_
