#include "server/worker/worker_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/log/check.h"
#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "server/unique_fd.h"
#include "server/worker/channel.h"
#include "server/worker/memory_guard.h"
#include "server/worker/worker.pb.h"

namespace quantd {
namespace {

absl::Status CannotStart(int error_number) {
  return absl::InternalError(
      absl::StrCat("cannot start a worker process: ",
                   std::generic_category().message(error_number)));
}

// Any other variable might hold a secret.
std::vector<char*> WorkerEnvironment() {
  std::vector<char*> kept;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    for (const char* prefix :
         {"ONEDNN_", "DNNL_", "OMP_", "GOMP_", "KMP_", "MALLOC_", "LD_",
          "TMPDIR=", "ASAN_OPTIONS=", "LSAN_OPTIONS=", "UBSAN_OPTIONS="}) {
      if (std::string_view(*variable).starts_with(prefix)) {
        kept.push_back(*variable);
      }
    }
  }
  kept.push_back(nullptr);
  return kept;
}

std::string DescribeEnd(int wait_status) {
  if (!WIFSIGNALED(wait_status)) {
    return absl::StrCat("exited with status ", WEXITSTATUS(wait_status));
  }
  const int signal = WTERMSIG(wait_status);
  const char* name = sigabbrev_np(signal);
  if (name == nullptr) return absl::StrCat("was killed by signal ", signal);
  return absl::StrCat(
      "was killed by SIG", name, " (",
      signal == SIGKILL ? "perhaps for lack of memory" : sigdescr_np(signal),
      ")");
}

absl::StatusOr<std::pair<Channel, UniqueFd>> ChannelAndItsOtherEnd() {
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0) {
    return CannotStart(errno);
  }
  return std::pair(Channel(UniqueFd(sockets[0])), UniqueFd(sockets[1]));
}

}  // namespace

absl::StatusOr<std::unique_ptr<WorkerProcess>> WorkerProcess::Spawn() {
  // The launcher orphans each worker, which so becomes this process's child.
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) return CannotStart(errno);
  ASSIGN_OR_RETURN((auto [ours, theirs]), ChannelAndItsOtherEnd());

  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&files);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
  };
  posix_spawn_file_actions_adddup2(&files, theirs.get(), kWorkerChannelFd);
  posix_spawn_file_actions_addclosefrom_np(&files, kWorkerChannelFd + 1);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY,
                                   0);
  // Programs read the server's standard output, so no library may print there.
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  // In a process group of its own, a worker misses the terminal's Ctrl-C. It
  // keeps the server's signals blocked too, so that a SIGTERM to every process
  // of a service does not cut the drain short.
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  char program[] = "quantd";
  char command[] = "worker";
  char* const arguments[] = {program, command, nullptr};
  pid_t pid = 0;
  // Still this very binary after an upgrade has replaced its file.
  const int error = posix_spawn(&pid, "/proc/self/exe", &files, &attributes,
                                arguments, WorkerEnvironment().data());
  if (error != 0) return CannotStart(error);
  return absl::WrapUnique(new WorkerProcess(pid, std::move(ours)));
}

absl::StatusOr<std::unique_ptr<WorkerProcess>> WorkerProcess::Fork(
    Channel::KeepWaiting keep_waiting) {
  ASSIGN_OR_RETURN((auto [ours, theirs]), ChannelAndItsOtherEnd());
  // Closed at once, so that a launcher that dies closes the channel.
  RETURN_IF_ERROR(channel_.SendFile(UniqueFd(std::move(theirs))));
  worker::Event started;
  RETURN_IF_ERROR(ours.Receive(started, keep_waiting));
  CHECK_GT(started.process_id(), 0);
  return absl::WrapUnique(
      new WorkerProcess(started.process_id(), std::move(ours)));
}

WorkerProcess::~WorkerProcess() {
  if (pid_) Reap();
}

uint64_t WorkerProcess::MemoryBytes() const { return MemoryBytesOf(*pid_); }

std::string WorkerProcess::Reap() {
  CHECK(pid_.has_value());
  const pid_t pid = *std::exchange(pid_, std::nullopt);
  kill(pid, SIGKILL);  // A process that is already dying keeps its own status.
  int wait_status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid, &wait_status, 0));
  return DescribeEnd(wait_status);
}

}  // namespace quantd
