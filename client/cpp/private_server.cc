#include "client/cpp/private_server.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cpp/data/file.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

std::string ServerProgram() {
  std::error_code error;
  const fs::path beside =
      fs::read_symlink("/proc/self/exe", error).parent_path() / "quantd";
  return access(beside.c_str(), X_OK) == 0 ? beside : "quantd";
}

// A socket in a private folder keeps other users out, if its path fits.
std::string ListenAddress(const fs::path& folder) {
  const std::string socket = folder / "socket";
  return socket.size() < sizeof(sockaddr_un::sun_path) ? "unix:" + socket
                                                       : "127.0.0.1:0";
}

// Runs after fork, so it calls only what is safe there.
[[noreturn]] void BecomeServer(char* const* arguments, pid_t parent, int output,
                               const char* log_path) {
  // In a group of its own it misses the terminal's Ctrl-C, and so is still
  // there to cancel the job.
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  dup2(output, STDOUT_FILENO);
  dup2(open(log_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600), STDERR_FILENO);
  if (getppid() == parent) execvp(arguments[0], arguments);
  _exit(EXIT_FAILURE);
}

std::string ReadLine(int descriptor) {
  std::string line;
  for (char next = 0; read(descriptor, &next, 1) == 1 && next != '\n';) {
    line.push_back(next);
  }
  return line;
}

std::string LastLine(const fs::path& path) {
  std::ifstream file(path);
  std::string last;
  for (std::string line; std::getline(file, line);) last = line;
  return last;
}

}  // namespace

absl::StatusOr<std::unique_ptr<PrivateServer>> PrivateServer::Start() {
  std::string folder = fs::absolute(TemporaryFolder() / "quantctl-XXXXXX");
  if (mkdtemp(folder.data()) == nullptr) {
    return absl::ErrnoToStatus(
        errno, "cannot make a folder in " + TemporaryFolder().string());
  }
  std::unique_ptr<PrivateServer> server(new PrivateServer(folder));
  RETURN_IF_ERROR(server->Launch());
  return server;
}

PrivateServer::PrivateServer(fs::path folder) : folder_(std::move(folder)) {}

absl::Status PrivateServer::Launch() {
  std::vector<std::string> words = {
      ServerProgram(),    "--listen",  ListenAddress(folder_),
      "--metrics-listen", "",          "--data-dir",
      folder_ / "data",   "--workers", "1",
      "--private"};
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  const fs::path log = folder_ / "log";

  std::array<int, 2> output{};
  if (pipe2(output.data(), O_CLOEXEC) != 0) {
    return absl::ErrnoToStatus(errno, "cannot start quantd");
  }
  const absl::Cleanup closer = [&] { close(output[0]); };
  const pid_t parent = getpid();
  process_ = fork();
  if (process_ == 0) {
    BecomeServer(arguments.data(), parent, output[1], log.c_str());
  }
  const int fork_error = errno;
  close(output[1]);
  if (process_ < 0) {
    return absl::ErrnoToStatus(fork_error, "cannot start quantd");
  }

  const std::string line = ReadLine(output[0]);
  std::string_view address = line;
  if (absl::ConsumePrefix(&address, "listening on ")) {
    address_ = address;
    return absl::OkStatus();
  }
  const std::string reason = LastLine(log);
  return absl::UnavailableError(absl::StrCat(
      "cannot start a private quantd: ",
      reason.empty() ? "put quantd beside quantctl or on PATH, or give --server"
                     : reason));
}

PrivateServer::~PrivateServer() {
  if (process_ > 0) {
    kill(process_, SIGTERM);
    waitpid(process_, nullptr, 0);
  }
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

}  // namespace quantd
