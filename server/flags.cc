#include "server/flags.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/version.h"
#include "server/machine.h"

namespace quantd {
namespace {

void AddDuration(CLI::App& app, const std::string& name, absl::Duration& value,
                 const std::string& help,
                 absl::Duration least = absl::Seconds(1)) {
  const auto parse = [&value, name, least](const std::string& text) {
    if (absl::ParseDuration(text, &value) && value >= least) return;
    throw CLI::ValidationError(
        name,
        absl::StrCat("expected a time such as 90s, 10m or 24h, of at least ",
                     absl::FormatDuration(least), ", got '", text, "'"));
  };
  app.add_option_function<std::string>(name, parse, help)
      ->type_name("TIME")
      ->default_str(absl::FormatDuration(value));
}

void AddSize(CLI::App& app, const std::string& name, uint64_t& value,
             const std::string& help, const std::string& default_text) {
  app.add_option(name, value, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(CLI::Range(uint64_t{1}, uint64_t{1} << 60).description(""))
      ->type_name("SIZE")
      ->default_str(default_text);
}

void AddNetworkFlags(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Network");
  RpcOptions& rpc = options.rpc;
  app.add_option("--listen", rpc.listen,
                 "HOST:PORT or unix:PATH for gRPC; port 0 takes a free port")
      ->type_name("ADDR");
  app.add_option(
         "--metrics-listen", options.metrics_listen,
         "HOST:PORT that serves /metrics to Prometheus, or \"\" for none")
      ->type_name("ADDR");
  app.add_option("--health-listen", options.health_listen,
                 "HOST:PORT for gRPC health checks without TLS")
      ->type_name("ADDR");
  CLI::Option* cert = app.add_option("--tls-cert", rpc.tls_cert,
                                     "The server's certificate chain, as PEM")
                          ->type_name("FILE");
  CLI::Option* key = app.add_option("--tls-key", rpc.tls_key,
                                    "Its private key, as PEM with no password")
                         ->type_name("FILE")
                         ->needs(cert);
  cert->needs(key);
  app.add_option("--tls-client-ca", rpc.tls_client_ca,
                 "Admit only clients with a certificate from these authorities")
      ->type_name("FILE")
      ->needs(cert);
  app.add_option("--tokens-file", rpc.tokens_file,
                 "Admit only these bearer tokens: TENANT TOKEN on each line")
      ->type_name("FILE");
  app.add_flag(
      "--insecure", rpc.insecure,
      "Allow --listen beyond loopback without tokens or client certificates");
  app.add_flag("--require-confinement", options.require_confinement,
               "Refuse to start unless the kernel can confine workers with "
               "both Landlock and seccomp");
}

void AddLimitFlags(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Limits");
  PoolOptions& pool = options.pool;
  app.add_option("--workers", pool.workers,
                 "Jobs that run at once. More keep a small job from waiting "
                 "behind a large one")
      ->check(CLI::Range(1, 1024).description(""))
      ->type_name("N");
  app.add_option("--threads-per-worker", pool.threads_per_worker,
                 "Threads that each job uses")
      ->check(CLI::Range(1, 1024).description(""))
      ->type_name("N")
      ->default_str("cores / workers");
  AddSize(app, "--memory-budget", pool.memory_budget,
          "A job waits until its estimated memory fits in this, beside the "
          "running jobs",
          "75% to 90% of memory");
  AddSize(app, "--worker-memory-limit", pool.worker_memory_limit,
          "The memory that one job may use", "the budget");
  AddDuration(app, "--job-timeout", pool.job_timeout,
              "How long one attempt at a job may run");
  app.add_option("--max-queued-jobs", options.max_queued_jobs,
                 "Jobs of one tenant that may wait; any more are refused")
      ->check(CLI::Range(1, 1'000'000).description(""))
      ->type_name("N");
  app.add_option("--max-calls", options.rpc.max_calls,
                 "Calls that one tenant may have open. Each holds a thread")
      ->check(CLI::Range(1, 1'000'000).description(""))
      ->type_name("N");
  AddDuration(app, "--stall-timeout", options.rpc.stall_timeout,
              "How long a stream may wait for its client");
  AddDuration(app, "--drain-timeout", options.drain_timeout,
              "How long running jobs may go on after SIGTERM. Keep it below "
              "the time after which your supervisor kills",
              absl::ZeroDuration());
}

void AddStorageFlags(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Storage");
  app.add_option("--data-dir", options.data_folder,
                 "Where jobs, models and samples are kept. With --store, only "
                 "a cache of this node's own")
      ->type_name("DIR");
  app.add_option("--store", options.store,
                 "Keep them in s3://BUCKET/PREFIX instead. The AWS_* variables "
                 "give the endpoint and the credentials")
      ->type_name("URL");
  AddSize(app, "--cache-size", options.cache_bytes,
          "With --store, the most that the cache in --data-dir holds, apart "
          "from the files in use",
          "20GiB");
  app.add_flag("--no-cache", options.no_cache,
               "Run a request even if an equal one has a result");
  AddDuration(app, "--retention", options.gc.retention,
              "How long ended jobs and unused files are kept");
  AddSize(app, "--disk-budget", options.gc.disk_budget,
          "While the stored files take more than this, the oldest of those are "
          "deleted early",
          "100GiB");
  AddDuration(
      app, "--gc-grace", options.gc.grace,
      "Nothing is deleted within this time of its last use. Keep it above the "
      "time that a client needs to upload a job or fetch a result");
  AddDuration(app, "--gc-interval", options.gc.interval,
              "The pause between garbage collections");
}

void AddClusterFlags(CLI::App& app, ServerOptions& options) {
  app.option_defaults()->group("Cluster");
  TemporalOptions& temporal = options.temporal;
  app.add_option("--temporal", temporal.address,
                 "HOST:PORT of the Temporal server that hands out a cluster's "
                 "jobs. The nodes share --store, or else --data-dir")
      ->type_name("ADDR");
  app.add_option("--temporal-namespace", temporal.name_space,
                 "The Temporal namespace")
      ->type_name("NAME");
  app.add_option(
         "--temporal-task-queue", temporal.task_queue,
         "A task queue that no other quantd cluster in that namespace uses")
      ->type_name("NAME");
  app.add_flag("--temporal-tls", temporal.tls,
               "Connect to Temporal with TLS. The next five flags imply it");
  app.add_option("--temporal-tls-ca", temporal.tls_ca,
                 "Trust these authorities for Temporal's certificate, and not "
                 "the system's (PEM)")
      ->type_name("FILE");
  CLI::Option* cert =
      app.add_option("--temporal-tls-cert", temporal.tls_cert,
                     "This node's client certificate for Temporal (PEM)")
          ->type_name("FILE");
  cert->needs(
      app.add_option("--temporal-tls-key", temporal.tls_key,
                     "That certificate's private key (PEM, with no password)")
          ->type_name("FILE")
          ->needs(cert));
  app.add_option(
         "--temporal-tls-server-name", temporal.tls_server_name,
         "The name in Temporal's certificate, if it is not the address's host")
      ->type_name("NAME");
  app.add_option("--temporal-api-key-file", temporal.api_key_file,
                 "A file that holds an API key for Temporal. It is read again "
                 "for each call")
      ->type_name("FILE");
  AddDuration(app, "--lease-timeout", temporal.lease_timeout,
              "After this long without a heartbeat, a worker's job goes to "
              "another. Set it on every node");
  const auto set_role = [&options](const std::string& role) {
    options.role = role == "api"      ? Role::kApi
                   : role == "worker" ? Role::kWorker
                                      : Role::kAll;
  };
  app.add_option_function<std::string>(
         "--role", set_role,
         "In a cluster, api serves calls and worker runs jobs")
      ->check(CLI::IsMember({"all", "api", "worker"}).description(""))
      ->type_name("all|api|worker")
      ->default_str("all");
}

// CLI11's own support for variables ignores empty and invalid values.
std::vector<std::string> FlagsFromEnvironment(CLI::App& app) {
  std::vector<std::string> words;
  for (const CLI::Option* option : app.get_options()) {
    if (option->get_group() == "Commands") continue;
    const std::string& name = option->get_lnames().front();
    const std::string variable =
        "QUANTD_" +
        absl::AsciiStrToUpper(absl::StrReplaceAll(name, {{"-", "_"}}));
    const char* value = std::getenv(variable.c_str());
    if (value == nullptr) continue;
    if (option->get_expected_min() > 0) {
      words.insert(words.end(), {"--" + name, value});
    } else if (*value != '\0') {
      words.push_back(absl::StrCat("--", name, "=", value));
    }
  }
  return words;
}

void FillInMemory(Role role, PoolOptions& pool) {
  const uint64_t memory = UsableMemoryBytes();
  // Half is for the server and the light worker, and half for what a worker
  // takes before it is next measured.
  const uint64_t headroom =
      std::max(memory / 10, std::min<uint64_t>(memory / 4, 512 << 20));
  if (pool.memory_budget == 0) {
    // An API server's own memory says nothing of the workers'.
    pool.memory_budget = role == Role::kApi
                             ? std::numeric_limits<uint64_t>::max()
                             : memory - headroom;
  }
  if (pool.worker_memory_limit == 0) {
    pool.worker_memory_limit = pool.memory_budget;
  }
  uint64_t allowed = memory - headroom;
  if (role != Role::kApi) {  // Whoever asks for more may have swap.
    allowed = std::max({allowed, pool.memory_budget, pool.worker_memory_limit});
  }
  pool.memory_ceiling = allowed + headroom / 2;
}

void FillInDefaults(const CLI::App& app, ServerOptions& options) {
  PoolOptions& pool = options.pool;
  if (options.role != Role::kAll && options.temporal.address.empty()) {
    throw CLI::RequiresError("--role", "--temporal");
  }
  if (app.count("--threads-per-worker") == 0) {
    pool.threads_per_worker = std::max(1, UsableCores() / pool.workers);
  }
  FillInMemory(options.role, pool);
  if (options.is_private) {
    // Its blobs are not flushed, so they must not join any that are kept.
    std::error_code absent;
    if (!std::filesystem::is_empty(options.data_folder, absent) && !absent) {
      throw CLI::ValidationError("--private",
                                 "needs a new or empty --data-dir");
    }
    options.no_cache = true;
    options.drain_timeout = absl::ZeroDuration();
    pool.job_timeout = absl::InfiniteDuration();
    options.rpc.stall_timeout = absl::InfiniteDuration();
  }
}

}  // namespace

std::variant<ServerOptions, int> ParseFlags(int argc, char** argv) {
  ServerOptions options;
  CLI::App app(
      "A gRPC server that quantizes ONNX models. quantctl and the Python "
      "package call it.",
      "quantd");
  app.footer(
      "Each setting is also a variable: --data-dir is QUANTD_DATA_DIR. Flags "
      "win.");
  app.get_help_ptr()->group("Commands");
  app.set_version_flag("--version", absl::StrCat("quantd ", Version()))
      ->group("Commands");
  app.add_flag(
         "--private", options.is_private,
         "How clients start a private server, on an empty folder: no "
         "variables, result cache, time limits, flushing or garbage collection")
      ->group("Commands");
  app.add_option("--copy-to", options.copy_to,
                 "Copy --data-dir, which no server may have open, to "
                 "s3://BUCKET/PREFIX, and exit")
      ->type_name("URL")
      ->check([](const std::string& url) {
        return url.empty() ? "the value is empty" : "";
      })
      ->group("Commands");
  // The last of a repeated flag wins, so that a container's command can
  // override its entry point.
  app.option_defaults()->always_capture_default()->take_last();
  AddNetworkFlags(app, options);
  AddLimitFlags(app, options);
  AddStorageFlags(app, options);
  AddClusterFlags(app, options);
  const auto set_log_format = [&options](const std::string& format) {
    options.log_format = format == "text" ? LogFormat::kText : LogFormat::kJson;
  };
  app.add_option_function<std::string>(
         "--log-format", set_log_format,
         "The format of the log, which goes to standard error")
      ->check(CLI::IsMember({"json", "text"}).description(""))
      ->type_name("json|text")
      ->default_str("json")
      ->group("Logs");

  std::vector<std::string> words(argv + 1, argv + argc);
  if (std::ranges::count(words, "--private") == 0) {
    const std::vector<std::string> first = FlagsFromEnvironment(app);
    words.insert(words.begin(), first.begin(), first.end());
  }
  std::ranges::reverse(words);  // As CLI11 takes them.
  try {
    app.parse(words);
    FillInDefaults(app, options);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kExitBadUsage;
  }
  return options;
}

}  // namespace quantd
