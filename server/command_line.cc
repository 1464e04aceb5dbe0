#include "server/command_line.h"

#include <sched.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>
#include <string_view>

#include "CLI/CLI.hpp"
#include "absl/base/log_severity.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/version.h"
#include "server/server.h"
#include "server/worker/worker_main.h"

namespace quantd {
namespace {

constexpr int kExitBadUsage = 2;

int UsableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores)
                                                          : 1;
}

int Serve(const ServerOptions& options) {
  // Blocked before any thread starts, so that only sigwait receives them.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGINT);
  sigaddset(&stop_signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  // Whoever reads the first line may then close the pipe.
  std::signal(SIGPIPE, SIG_IGN);
  // A parent that ignores SIGCHLD would hide how workers end.
  std::signal(SIGCHLD, SIG_DFL);

  const absl::StatusOr<std::unique_ptr<Server>> server = Server::Start(options);
  if (!server.ok()) {
    std::cerr << "quantd: " << server.status().message() << "\n";
    return absl::IsInvalidArgument(server.status()) ? kExitBadUsage
                                                    : EXIT_FAILURE;
  }
  std::cout << "listening on " << (*server)->address() << "\n";
  if (!(*server)->metrics_address().empty()) {
    std::cout << "metrics on " << (*server)->metrics_address() << "\n";
  }
  std::cout.flush();

  int signal = 0;
  sigwait(&stop_signals, &signal);
  LOG(INFO) << "stopping on " << (signal == SIGINT ? "SIGINT" : "SIGTERM");
  return EXIT_SUCCESS;
}

}  // namespace

int QuantdMain(int argc, char** argv, const Engine& engine) {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);
  if (argc == 2 && std::string_view(argv[1]) == "worker") {
    return WorkerMain(engine);
  }

  ServerOptions options;
  CLI::App app("Quantizes ONNX models to int8, over gRPC.", "quantd");
  app.set_version_flag("--version", absl::StrCat("quantd ", Version()));
  // The last of a repeated flag wins, so that a container's command can
  // override its entry point.
  app.option_defaults()->always_capture_default()->take_last();
  app.add_option("--listen", options.listen,
                 "HOST:PORT or unix:PATH for gRPC; port 0 takes a free port")
      ->type_name("ADDR");
  app.add_option("--metrics-listen", options.metrics_listen,
                 "HOST:PORT for Prometheus, or \"\" for none")
      ->type_name("ADDR");
  app.add_option("--data-dir", options.data_folder,
                 "Where models and data are kept")
      ->type_name("DIR");
  app.add_option("--workers", options.pool.workers, "Jobs that run at once")
      ->check(CLI::Range(1, 1024));
  const CLI::Option* threads =
      app.add_option("--threads-per-worker", options.pool.threads_per_worker,
                     "Threads that each job uses")
          ->check(CLI::Range(1, 1024))
          ->default_str("cores / workers");
  app.add_option("--max-queued-jobs", options.queue.max_queued_jobs,
                 "Jobs that may wait; any more are refused")
      ->check(CLI::Range(1, 1'000'000));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kExitBadUsage;
  }
  if (threads->empty()) {
    options.pool.threads_per_worker =
        std::max(1, UsableCores() / options.pool.workers);
  }
  return Serve(options);
}

}  // namespace quantd
