#include "server/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/sha256.h"
#include "common/shared_bytes.h"
#include "common/version.h"
#include "server/cgroup.h"

namespace quantd {
namespace {

// What /proc/cpuinfo says of the first core's make, on x86 and on Arm.
std::string CpuType() {
  std::string type;
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line) && !line.empty();) {
    for (const char* key : {"model", "flags", "Features", "CPU part"}) {
      if (line.starts_with(key)) type += line;
    }
  }
  if (const char* limit = std::getenv("ONEDNN_MAX_CPU_ISA")) type += limit;
  return type;
}

}  // namespace

int UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return 1;
  return std::min(CPU_COUNT(&cores), ReadCgroupLimits().cores);
}

uint64_t UsableMemoryBytes() {
  return std::min<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                            ReadCgroupLimits().memory_bytes);
}

const std::string& EngineIdentity() {
  static const std::string identity = [] {
    // Two builds of one version may differ.
    const absl::StatusOr<SharedBytes> program =
        SharedBytes::MapFile("/proc/self/exe");
    CHECK_OK(program);
    return absl::StrCat(Version(), Sha256Hex(program->view()), CpuType());
  }();
  return identity;
}

}  // namespace quantd
