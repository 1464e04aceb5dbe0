#include "server/worker/confinement.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/status_macros.h"
#include "absl/strings/str_split.h"
#include "server/unique_fd.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

// Rights that are newer than the kernel's headers in the build.
constexpr uint64_t kLandlockRefer = 1 << 13;
constexpr uint64_t kLandlockTruncate = 1 << 14;
constexpr uint64_t kFirstLandlockRights = kLandlockRefer - 1;
constexpr uint64_t kReadRights =
    LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
// No links, pipes or devices, which could mislead the server when it cleans up.
constexpr uint64_t kWriteRights =
    kReadRights | LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_ACCESS_FS_MAKE_REG |
    LANDLOCK_ACCESS_FS_REMOVE_FILE | kLandlockTruncate;

// Whatever their arguments. The names that this architecture lacks are skipped.
constexpr char kAllowedCalls[] =
    // Memory
    "brk mmap munmap mremap mprotect madvise mincore membarrier memfd_create "
    "get_mempolicy "
    // Threads and time
    "futex set_robust_list rseq exit exit_group sched_yield sched_getaffinity "
    "sched_getparam sched_getscheduler getcpu nanosleep "
    "clock_nanosleep clock_gettime "
    "clock_getres gettimeofday "
    "time times getrusage restart_syscall "
    // The process itself. arch_prctl turns on AMX.
    "getpid gettid getppid getuid geteuid getgid getegid uname sysinfo "
    "getrandom "
    "prctl arch_prctl rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack "
    // Files, as far as Landlock lets it, and the channel
    "close read readv pread64 write writev pwrite64 lseek stat "
    "lstat "
    "fstat newfstatat statx access faccessat faccessat2 readlink readlinkat "
    "getcwd getdents64 rename renameat renameat2 unlink unlinkat poll ppoll "
    "sendto recvfrom";

absl::Status KernelError(int error_number, const char* what) {
  return absl::InternalError(absl::ErrnoToStatus(error_number, what).message());
}

absl::Status AllowPath(const UniqueFd& rules, const fs::path& path,
                       uint64_t rights) {
  const UniqueFd file(open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!file.valid()) return absl::OkStatus();
  const landlock_path_beneath_attr rule = {rights, file.get()};
  return syscall(SYS_landlock_add_rule, rules.get(), LANDLOCK_RULE_PATH_BENEATH,
                 &rule, 0) == 0
             ? absl::OkStatus()
             : KernelError(errno, "Landlock refused a rule");
}

template <typename Function>
absl::Status OnOwnThread(Function run) {
  absl::Status status;
  std::thread([&] { status = run(); }).join();
  return status;
}

}  // namespace

absl::Status ConfineFiles(std::span<const fs::path> readable,
                          const fs::path& writable_folder) {
  const int64_t version = syscall(SYS_landlock_create_ruleset, nullptr, 0,
                                  LANDLOCK_CREATE_RULESET_VERSION);
  if (version < 0) return KernelError(errno, "the kernel offers no Landlock");
  const landlock_ruleset_attr handled = {
      kFirstLandlockRights | (version >= 3 ? kLandlockTruncate : 0)};
  const UniqueFd rules(static_cast<int>(
      syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0)));
  if (!rules.valid()) return KernelError(errno, "Landlock made no rule set");

  for (const fs::path& file : readable) {
    RETURN_IF_ERROR(AllowPath(rules, file, LANDLOCK_ACCESS_FS_READ_FILE));
  }
  RETURN_IF_ERROR(
      AllowPath(rules, "/proc/cpuinfo", LANDLOCK_ACCESS_FS_READ_FILE));
  for (const char* folder :
       {"/proc/self", "/sys/devices/system/cpu", "/sys/devices/system/node",
        "/usr/lib/locale", "/usr/share/locale"}) {
    RETURN_IF_ERROR(AllowPath(rules, folder, kReadRights));
  }
  RETURN_IF_ERROR(AllowPath(rules, writable_folder,
                            kWriteRights & handled.handled_access_fs));
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      syscall(SYS_landlock_restrict_self, rules.get(), 0) != 0) {
    return KernelError(errno, "Landlock did not take effect");
  }
  return absl::OkStatus();
}

absl::Status ConfineSystemCalls() {
  // With ENOSYS, libraries fall back to an older call or do without.
  const std::unique_ptr<void, void (*)(scmp_filter_ctx)> filter(
      seccomp_init(SCMP_ACT_ERRNO(ENOSYS)), seccomp_release);
  if (filter == nullptr) return KernelError(ENOMEM, "seccomp made no filter");
  // A rule that cannot be added only forbids more.
  for (const auto& name : absl::StrSplit(kAllowedCalls, ' ')) {
    seccomp_rule_add(filter.get(), SCMP_ACT_ALLOW,
                     seccomp_syscall_resolve_name(std::string(name).c_str()),
                     0);
  }
  const auto allow_if = [&](int call, scmp_arg_cmp condition) {
    seccomp_rule_add_array(filter.get(), SCMP_ACT_ALLOW, call, 1, &condition);
  };
  // A filter cannot read the flags of clone3, so glibc must use this one.
  allow_if(SCMP_SYS(clone),
           {0, SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD});
  allow_if(SCMP_SYS(tgkill), {0, SCMP_CMP_EQ, static_cast<uint64_t>(getpid())});
  allow_if(SCMP_SYS(prlimit64), {0, SCMP_CMP_EQ, 0});
  allow_if(SCMP_SYS(sched_setaffinity), {0, SCMP_CMP_EQ, 0});
  // Before Linux 6.2, Landlock lets a file be emptied if it is not opened to
  // write.
  for (const auto& [call, flags] :
       {std::pair<int, unsigned>(SCMP_SYS(open), 1), {SCMP_SYS(openat), 2}}) {
    allow_if(call, {flags, SCMP_CMP_MASKED_EQ, O_TRUNC, 0});
    allow_if(call, {flags, SCMP_CMP_MASKED_EQ, O_ACCMODE, O_WRONLY});
    allow_if(call, {flags, SCMP_CMP_MASKED_EQ, O_ACCMODE, O_RDWR});
  }
  // From F_SETOWN on, its commands could reach other processes.
  allow_if(SCMP_SYS(fcntl), {1, SCMP_CMP_LE, F_GETFL});
#ifdef __SANITIZE_ADDRESS__
  // The sanitizers test an address by writing from it into a non-blocking pipe.
  seccomp_rule_add(filter.get(), SCMP_ACT_ALLOW, SCMP_SYS(pipe2), 0);
  allow_if(SCMP_SYS(fcntl), {1, SCMP_CMP_EQ, F_SETFL});
#endif
  const int result = seccomp_load(filter.get());
  return result == 0
             ? absl::OkStatus()
             : KernelError(-result, "the kernel took no seccomp filter");
}

Confinement ProbeConfinement(const fs::path& sample) {
  const auto confine_and_read = [&]() -> absl::Status {
    RETURN_IF_ERROR(ConfineFiles({&sample, 1}, {}));
    return UniqueFd(open(sample.c_str(), O_RDONLY | O_CLOEXEC)).valid()
               ? absl::OkStatus()
               : KernelError(errno,
                             "Landlock does not work on the data folder");
  };
  return {OnOwnThread(confine_and_read), OnOwnThread(ConfineSystemCalls)};
}

}  // namespace quantd
