#ifndef QUANTD_ENGINE_RUNTIME_EXECUTOR_H_
#define QUANTD_ENGINE_RUNTIME_EXECUTOR_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "engine/graph/model.h"
#include "engine/runtime/kernel.h"

namespace quantd {

// Past this, a second copy of the weights costs more than its speed is worth.
inline constexpr uint64_t kMaxPackedBytes = 512 << 20;

class Program;
class SessionCache;

// Runs a model, float or Q/DQ. Conv, Gemm and MatMul go to oneDNN, in int8
// where their operands are dequantized; other operators go to ONNX Runtime.
// Several threads may run it at once.
class Executor {
 public:
  // The model must outlive the executor, unchanged. Observers see `watched`.
  explicit Executor(const Model& model,
                    const absl::flat_hash_set<std::string>& watched = {},
                    Arithmetic arithmetic = Arithmetic::kFloat32);
  ~Executor();

  // Takes and gives values in the order of the model's inputs and outputs.
  absl::StatusOr<std::vector<Value>> Run(std::vector<Value> inputs,
                                         const Observer& observer = {}) const;

  // The same one kernel at a time, for the observer's sake. Each call of the
  // result runs the next, and says whether there was one.
  using Stepper = std::function<absl::StatusOr<bool>()>;
  absl::StatusOr<Stepper> Begin(std::vector<Value> inputs,
                                const Observer& observer) const;

  // Makes room. A later run packs them again.
  void DropPackedWeights() const;

  // What has run the node so far. Empty if nothing has.
  std::string KernelName(const std::string& node) const;

 private:
  std::shared_ptr<SessionCache> sessions_;
  std::map<std::string, const Kernel*> kernels_by_node_;
  std::unique_ptr<Program> program_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_EXECUTOR_H_
