#include "server/command_line.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "absl/log/initialize.h"
#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/strip.h"
#include "common/version.h"
#include "server/copy_to_bucket.h"
#include "server/flags.h"
#include "server/logging.h"
#include "server/server.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>

#endif

namespace quantd {
namespace {

// The kernel then closes the connections, which clients see as Unavailable.
[[noreturn]] void ExitWithoutCleanup(const ServerOptions& options) {
  std::string_view socket = options.rpc.listen;
  if (options.role != Role::kWorker && absl::ConsumePrefix(&socket, "unix:")) {
    unlink(std::string(socket).c_str());
  }
#ifdef __SANITIZE_ADDRESS__
  __lsan_do_leak_check();
#endif
  std::_Exit(EXIT_SUCCESS);
}

int Complain(const absl::Status& error) {
  std::cerr << "quantd: " << error.message() << "\n";
  return absl::IsInvalidArgument(error) ? kExitBadUsage : EXIT_FAILURE;
}

int Copy(const ServerOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);
  StartLogging(LogFormat::kText);
  const absl::StatusOr<std::string> summary = CopyToBucket(options);
  if (!summary.ok()) return Complain(summary.status());
  std::cout << *summary << "\n";
  return EXIT_SUCCESS;
}

int Serve(const ServerOptions& options) {
  // Blocked before any thread starts, so that only sigwait receives them.
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    sigaddset(&signals, signal);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // Whoever reads the first line may then close the pipe.
  std::signal(SIGPIPE, SIG_IGN);
  // A parent that ignores SIGCHLD would hide how workers end.
  std::signal(SIGCHLD, SIG_DFL);
  StartLogging(options.log_format);

  const absl::StatusOr<std::unique_ptr<Server>> started =
      Server::Start(options);
  if (!started.ok()) return Complain(started.status());
  Server& server = **started;
  LOG(INFO) << "quantd " << Version() << " started";
  std::cout << server.announcement() << std::flush;

  int signal = 0;
  while (sigwait(&signals, &signal) == 0 && signal == SIGHUP) {
    server.ReloadTokens();
  }
  LOG(INFO) << "stopping on " << (signal == SIGINT ? "SIGINT" : "SIGTERM");
  sigdelset(&signals, SIGHUP);
  server.Drain([&signals] {
    const timespec pause = {.tv_nsec = 10'000'000};
    return sigtimedwait(&signals, nullptr, &pause) < 0;
  });
  server.Stop();
  ExitWithoutCleanup(options);
}

}  // namespace

int QuantdMain(int argc, char** argv, const Engine& engine) {
  // A write past a limit on file sizes then fails, as on a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  absl::InitializeLog();
  if (argc == 2 && std::string_view(argv[1]) == "worker") {
    return WorkerMain(engine);
  }
  const std::variant<ServerOptions, int> parsed = ParseFlags(argc, argv);
  if (const int* exit_status = std::get_if<int>(&parsed)) return *exit_status;
  const auto& options = std::get<ServerOptions>(parsed);
  return options.copy_to.empty() ? Serve(options) : Copy(options);
}

}  // namespace quantd
