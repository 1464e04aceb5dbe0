#include "engine/runtime/cpu.h"

#include <fstream>

#include "absl/strings/ascii.h"

namespace quantd {

std::string CpuName() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (!line.starts_with("model name")) continue;
    return std::string(
        absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
  }
  return "";
}

bool CpuSaturates() {
#ifdef __x86_64__
  return !__builtin_cpu_supports("avx512vnni") &&
         !__builtin_cpu_supports("avxvnni");
#else
  return false;
#endif
}

}  // namespace quantd
