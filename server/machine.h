// What this process can tell of the machine that it runs on.
#ifndef QUANTD_SERVER_MACHINE_H_
#define QUANTD_SERVER_MACHINE_H_

#include <cstdint>
#include <string>

namespace quantd {

// Those of the CPU affinity, or the container's quota if that is lower.
int UsableCores();

// Physical memory, or the container's limit if that is lower.
uint64_t UsableMemoryBytes();

// Equal for two processes only if they run the same program on the same type of
// CPU, and so make the same bytes.
const std::string& EngineIdentity();

}  // namespace quantd

#endif  // QUANTD_SERVER_MACHINE_H_
