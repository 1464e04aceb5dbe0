#include "engine/runtime/executor.h"

#include <utility>

#include "engine/graph/graph_index.h"
#include "engine/runtime/program.h"

namespace quantd {

Executor::Executor(const Model& model,
                   const absl::flat_hash_set<std::string>& watched)
    : sessions_(std::make_unique<SessionCache>()) {
  const GraphIndex index(model);
  const Packing packing = ConstantBytes(model) <= kMaxPackedBytes
                              ? Packing::kKeep
                              : Packing::kAvoid;
  program_ = std::make_unique<Program>(
      model.graph, std::span<const std::string>(),
      BuildContext{index, watched, packing, *sessions_, kernels_by_node_});
}

Executor::~Executor() = default;

absl::StatusOr<std::vector<Value>> Executor::Run(
    std::vector<Value> inputs, const Observer& observer) const {
  return program_->Run(std::move(inputs), observer);
}

std::string Executor::KernelName(const std::string& node) const {
  const auto found = kernels_by_node_.find(node);
  return found == kernels_by_node_.end() ? "" : found->second->Name();
}

}  // namespace quantd
