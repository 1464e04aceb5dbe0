#ifndef QUANTD_ENGINE_RUNTIME_KERNEL_H_
#define QUANTD_ENGINE_RUNTIME_KERNEL_H_

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/runtime/value.h"

namespace quantd {

// Sees a watched value as soon as it is computed, while it is still in cache,
// and again each time round a loop. An error ends the run.
using Observer =
    std::function<absl::Status(const std::string& name, const Value& value)>;

// Of float products. In bfloat16 their operands are rounded, and their sums are
// still float32. That is for CPUs that have it: see CpuHasBfloat16.
enum class Arithmetic { kFloat32, kBfloat16 };

// Runs one node, or several fused ones. Thread-safe.
class Kernel {
 public:
  virtual ~Kernel() = default;

  virtual absl::StatusOr<std::vector<Value>> Run(
      std::span<const Value> inputs, const Observer& observer) const = 0;

  // What has run it, for the report. Empty before the first run.
  virtual std::string Name() const = 0;

  // Frees what it can make again.
  virtual void DropPackedWeights() const {}
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_KERNEL_H_
