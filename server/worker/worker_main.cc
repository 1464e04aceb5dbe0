#include "server/worker/worker_main.h"

#include <malloc.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/stat.h>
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
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "quantd/v1/service.pb.h"
#include "server/errors.h"
#include "server/unique_fd.h"
#include "server/worker/channel.h"
#include "server/worker/worker.pb.h"

namespace quantd {
namespace {

bool Forever() { return true; }

void SendOrExit(Channel& channel, const worker::Event& event) {
  if (!channel.Send(event, Forever).ok()) std::_Exit(EXIT_FAILURE);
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
  return Perform(engine, task, ProgressSender(channel),
                 [&channel](const std::string& path) {
                   worker::Event event;
                   event.set_damaged_blob(path);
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

void ServeOneTask(const Engine& engine, Channel& channel) {
  worker::Task task;
  if (!channel.Receive(task, Forever).ok()) std::_Exit(EXIT_FAILURE);
  worker::Event event;
  event.set_accepted(true);
  SendOrExit(channel, event);

  absl::StatusOr<server::Outcome> result = RunTask(engine, task, channel);
  if (result.ok()) {
    *event.mutable_outcome() = *std::move(result);
  } else {
    *event.mutable_error() = ToJobError(result.status());
  }
  SendOrExit(channel, event);
}

}  // namespace

int WorkerMain(const Engine& engine) {
  struct stat info{};
  if (fstat(kWorkerChannelFd, &info) != 0 || !S_ISSOCK(info.st_mode)) {
    std::cerr << "quantd: only the server itself runs `quantd worker`\n";
    return 2;
  }
  prctl(PR_SET_NAME, "quantd-worker");  // Otherwise `top` would show "exe".
  // When memory runs out, the kernel should take a worker and not the server.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  ExitWithServer();
  KeepFreedBuffers();
  Channel channel{UniqueFd(kWorkerChannelFd)};
  while (true) {
    ServeOneTask(engine, channel);
    malloc_trim(0);  // An idle worker gives the kept buffers back.
  }
}

}  // namespace quantd
