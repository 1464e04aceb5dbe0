#include "server/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

using Words = std::vector<std::string>;

// Without a limit, a file says "max" or -1, or is absent.
void ApplyGroup(const fs::path& group, CgroupLimits& limits) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) {
    limits.cores = std::min<int64_t>(limits.cores, (quota - 1) / period + 1);
  }
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    if (uint64_t bytes = 0; std::ifstream(group / name) >> bytes) {
      limits.memory_bytes = std::min(limits.memory_bytes, bytes);
    }
  }
}

// Whether a line of mountinfo is the hierarchy with these controllers. That of
// version 2 is listed with none.
bool IsMountOf(const Words& mount, std::string_view controllers) {
  // It ends in "- TYPE SOURCE OPTIONS".
  if (mount.size() < 10) return false;
  const std::string& type = mount[mount.size() - 3];
  if (controllers.empty()) return type == "cgroup2";
  const Words options = absl::StrSplit(mount.back(), ',');
  return type == "cgroup" &&
         absl::c_linear_search(options,
                               controllers.substr(0, controllers.find(',')));
}

// A container's mount shows only a part of the hierarchy, often its own group.
void ApplyMount(const fs::path& folder, const fs::path& shown_group,
                const fs::path& own_group, CgroupLimits& limits) {
  fs::path group = folder;
  ApplyGroup(group, limits);
  for (const fs::path& name : own_group.lexically_relative(shown_group)) {
    if (name == "." || name == "..") return;
    ApplyGroup(group /= name, limits);
  }
}

}  // namespace

CgroupLimits ReadCgroupLimits(const fs::path& root) {
  std::vector<Words> mounts;
  std::ifstream mount_info(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mount_info, line);) {
    mounts.push_back(absl::StrSplit(line, ' '));
  }
  CgroupLimits limits;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // ID:CONTROLLERS:PATH
    const Words group = absl::StrSplit(line, absl::MaxSplits(':', 2));
    for (const Words& mount : mounts) {
      if (group.size() != 3 || !IsMountOf(mount, group[1])) continue;
      ApplyMount(root / fs::path(mount[4]).relative_path(), mount[3], group[2],
                 limits);
    }
  }
  return limits;
}

}  // namespace quantd
