#include "engine/runtime/cpu.h"

#include <fstream>

#include "absl/strings/ascii.h"
#include "oneapi/dnnl/dnnl.h"

namespace quantd {
namespace {

std::string ReadCpuName() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (!line.starts_with("model name")) continue;
    return std::string(
        absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
  }
  return "";
}

}  // namespace

const std::string& CpuName() {
  static const auto& name = *new std::string(ReadCpuName());
  return name;
}

bool CpuSaturates() {
#ifdef __x86_64__
  // ONEDNN_MAX_CPU_ISA can make any CPU stand in for an older one.
  static const bool is_capped =
      dnnl_get_effective_cpu_isa() <= dnnl_cpu_isa_avx2;
  return is_capped || (!__builtin_cpu_supports("avx512vnni") &&
                       !__builtin_cpu_supports("avxvnni"));
#else
  return false;
#endif
}

bool CpuHasBfloat16() {
  return (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_bf16) ==
         dnnl_cpu_isa_avx512_core_bf16;
}

}  // namespace quantd
