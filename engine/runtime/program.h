#ifndef QUANTD_ENGINE_RUNTIME_PROGRAM_H_
#define QUANTD_ENGINE_RUNTIME_PROGRAM_H_

#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "engine/graph/graph_index.h"
#include "engine/runtime/dnnl_kernels.h"
#include "engine/runtime/kernel.h"
#include "engine/runtime/ort_kernel.h"

namespace quantd {

// What the programs of one model share while they are built.
struct BuildContext {
  const GraphIndex& index;
  const absl::flat_hash_set<std::string>& watched;
  Packing packing;
  Arithmetic arithmetic;
  SessionCache& sessions;
  std::map<std::string, const Kernel*>& kernels_by_node;
};

// One graph as a list of kernels. Each value is freed after its last reader.
// Thread-safe.
class Program {
 public:
  // It takes the graph's inputs and then `captures`.
  Program(const Graph& graph, std::span<const std::string> captures,
          const BuildContext& context);

  absl::StatusOr<std::vector<Value>> Run(std::vector<Value> inputs,
                                         const Observer& observer) const;

  // The same in parts. The values are those of all slots.
  absl::StatusOr<std::vector<Value>> Begin(std::vector<Value> inputs,
                                           const Observer& observer) const;
  size_t size() const { return steps_.size(); }
  absl::Status RunStep(size_t index, std::vector<Value>& values,
                       const Observer& observer) const;

 private:
  struct Step {
    const Node* node;
    std::unique_ptr<Kernel> kernel;
    std::vector<int> inputs;
    std::vector<int> outputs;
    std::vector<int> expiring;
  };

  int SlotOf(const std::string& name, const BuildContext& context);
  std::vector<int> SlotsOf(std::span<const std::string> names,
                           const BuildContext& context);
  void AddSteps(const Graph& graph, const BuildContext& context);
  void DropUnneededSteps();
  absl::Status Show(int slot, const Value& value,
                    const Observer& observer) const;

  absl::flat_hash_map<std::string, int> slots_;
  absl::flat_hash_map<int, std::string> watched_;
  std::vector<std::pair<int, Tensor>> constants_;
  std::vector<int> inputs_;
  size_t own_inputs_;
  std::vector<int> outputs_;
  std::vector<Step> steps_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_PROGRAM_H_
