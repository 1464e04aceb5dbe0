#include "server/worker/worker_main.h"

#include <malloc.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <iostream>
#include <new>
#include <string>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "common/sha256.h"
#include "quantd/v1/service.pb.h"
#include "server/errors.h"
#include "server/parallel.h"
#include "server/unique_fd.h"
#include "server/worker/channel.h"
#include "server/worker/worker.pb.h"

namespace quantd {
namespace {

// The engine may report from any of its threads.
void SendOrExit(Channel& channel, const worker::Event& event) {
  ABSL_CONST_INIT static absl::Mutex mutex(absl::kConstInit);
  const absl::MutexLock lock(mutex);
  if (!channel.Send(event, Always).ok()) std::_Exit(EXIT_FAILURE);
}

// The kernel closes the server's socket however the server ends. The engine
// cannot be interrupted, so a thread of its own watches for that.
void ExitWithServer() {
  std::thread([] {
    pollfd hang_up = {.fd = kWorkerChannelFd, .events = POLLRDHUP};
    TEMP_FAILURE_RETRY(poll(&hang_up, 1, -1));
    std::_Exit(EXIT_SUCCESS);
  }).detach();
}

// By default glibc unmaps each freed activation, and the next sample pays a
// page fault for every 4 KiB of it.
void KeepFreedBuffers() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
}

// Passes on the start and end of each step, and ten updates a second between.
class ProgressSender {
 public:
  explicit ProgressSender(Channel& channel) : channel_(channel) {}

  void operator()(const v1::Progress& progress) {
    const auto now = std::chrono::steady_clock::now();
    const bool is_new = progress.stage() != stage_ || progress.step() != step_;
    if (!is_new && progress.done() < progress.total() &&
        now - sent_at_ < std::chrono::milliseconds(100)) {
      return;
    }
    // The buffers that one step has freed rarely fit the next one's.
    if (is_new) malloc_trim(0);
    step_ = progress.step();
    stage_ = progress.stage();
    sent_at_ = now;
    worker::Event event;
    *event.mutable_progress() = progress;
    SendOrExit(channel_, event);
  }

 private:
  Channel& channel_;
  v1::Stage stage_ = v1::STAGE_UNSPECIFIED;
  std::string step_;
  std::chrono::steady_clock::time_point sent_at_;
};

absl::StatusOr<server::Outcome> RunTask(const Engine& engine,
                                        const worker::Task& task,
                                        Channel& channel) try {
  RETURN_IF_ERROR(ConfineTo(task));  // Before any thread starts.
  ExitWithServer();
  return Perform(engine, task, ProgressSender(channel),
                 [&channel](worker::Chunk chunk) {
                   worker::Event event;
                   *event.mutable_chunk() = std::move(chunk);
                   SendOrExit(channel, event);
                 });
} catch (const std::bad_alloc&) {
  return WithReason(kMemoryLimit, absl::ResourceExhaustedError(
                                      "the worker ran out of memory"));
} catch (const std::exception& error) {
  return absl::InternalError(
      absl::StrCat("the engine threw an exception: ", error.what()));
} catch (...) {
  return absl::InternalError("the engine threw an exception of unknown type");
}

[[noreturn]] void ServeOneTask(const Engine& engine) {
  prctl(PR_SET_NAME, "quantd-worker");
  // When memory runs out, the kernel should take a worker and not the server.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  KeepFreedBuffers();
  Channel channel{UniqueFd(kWorkerChannelFd)};
  worker::Event event;
  event.set_process_id(getpid());
  SendOrExit(channel, event);
  worker::Task task;
  if (!channel.Receive(task, Always).ok()) std::_Exit(EXIT_FAILURE);

  absl::StatusOr<server::Outcome> result = RunTask(engine, task, channel);
  if (result.ok()) {
    *event.mutable_outcome() = *std::move(result);
  } else {
    *event.mutable_error() = ToJobError(result.status());
  }
  SendOrExit(channel, event);
  std::_Exit(EXIT_SUCCESS);
}

// Forks twice, so that the server adopts the worker and learns how it ends.
void ForkWorker(const Engine& engine, const UniqueFd& socket) {
  if (const pid_t child = fork(); child != 0) {
    if (child > 0) waitpid(child, nullptr, 0);
    return;
  }
  const pid_t parent = getpid();
  if (fork() != 0) std::_Exit(EXIT_SUCCESS);
  dup2(socket.get(), kWorkerChannelFd);  // It must not reach the launcher's.
  close(socket.get());
  while (getppid() == parent) usleep(100);
  ServeOneTask(engine);
}

}  // namespace

int WorkerMain(const Engine& engine) {
  struct stat info{};
  if (fstat(kWorkerChannelFd, &info) != 0 || !S_ISSOCK(info.st_mode)) {
    std::cerr << "quantd: only the server itself runs `quantd worker`\n";
    return 2;
  }
  prctl(PR_SET_NAME, "quantd-launcher");  // Otherwise `top` would show "exe".
  Sha256Hex("");  // OpenSSL reads its settings, which a worker could not.
  engine.warm_up();
  Channel channel{UniqueFd(kWorkerChannelFd)};
  while (true) {
    const absl::StatusOr<UniqueFd> socket = channel.ReceiveFile();
    if (!socket.ok()) std::_Exit(EXIT_SUCCESS);
    ForkWorker(engine, *socket);
  }
}

}  // namespace quantd
