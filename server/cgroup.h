#ifndef QUANTD_SERVER_CGROUP_H_
#define QUANTD_SERVER_CGROUP_H_

#include <cstdint>
#include <filesystem>
#include <limits>

namespace quantd {

// Each is its type's maximum where there is no limit.
struct CgroupLimits {
  int cores = std::numeric_limits<int>::max();  // The CPU quota, rounded up.
  uint64_t memory_bytes = std::numeric_limits<uint64_t>::max();
};

// The tightest limits on this process, from its control groups of version 1 or
// 2 and those above them. `root` holds /proc and the groups' mounts.
CgroupLimits ReadCgroupLimits(const std::filesystem::path& root = "/");

}  // namespace quantd

#endif  // QUANTD_SERVER_CGROUP_H_
