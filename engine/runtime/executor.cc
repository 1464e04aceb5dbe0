#include "engine/runtime/executor.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "engine/graph/graph_index.h"
#include "engine/runtime/program.h"

namespace quantd {

Executor::Executor(const Model& model,
                   const absl::flat_hash_set<std::string>& watched,
                   Arithmetic arithmetic)
    : sessions_(SessionCache::Shared()) {
  const GraphIndex index(model);
  const Packing packing = ConstantBytes(model) <= kMaxPackedBytes
                              ? Packing::kKeep
                              : Packing::kAvoid;
  program_ = std::make_unique<Program>(
      model.graph, std::span<const std::string>(),
      BuildContext{index, watched, packing, arithmetic, *sessions_,
                   kernels_by_node_});
}

Executor::~Executor() = default;

absl::StatusOr<std::vector<Value>> Executor::Run(
    std::vector<Value> inputs, const Observer& observer) const {
  return program_->Run(std::move(inputs), observer);
}

absl::StatusOr<Executor::Stepper> Executor::Begin(
    std::vector<Value> inputs, const Observer& observer) const {
  ASSIGN_OR_RETURN(std::vector<Value> values,
                   program_->Begin(std::move(inputs), observer));
  return [this, observer, values = std::move(values),
          next = size_t{0}]() mutable -> absl::StatusOr<bool> {
    if (next == program_->size()) return false;
    RETURN_IF_ERROR(program_->RunStep(next++, values, observer));
    return true;
  };
}

void Executor::DropPackedWeights() const {
  for (const auto& [node, kernel] : kernels_by_node_) {
    kernel->DropPackedWeights();
  }
}

std::string Executor::KernelName(const std::string& node) const {
  const auto found = kernels_by_node_.find(node);
  return found == kernels_by_node_.end() ? "" : found->second->Name();
}

}  // namespace quantd
