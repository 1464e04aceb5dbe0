#include "engine/runtime/executor.h"

#include <cstdint>
#include <utility>

#include "common/limits.h"
#include "engine/graph/graph_index.h"
#include "engine/runtime/program.h"

namespace quantd {
namespace {

// Past this, a second copy of the weights costs more than its speed is worth.
constexpr uint64_t kMaxPackedBytes = kGiB / 2;

Packing PackingFor(const Model& model) {
  uint64_t bytes = 0;
  for (const auto& [name, tensor] : model.constants) {
    bytes += tensor.bytes().size();
  }
  return bytes <= kMaxPackedBytes ? Packing::kKeep : Packing::kAvoid;
}

}  // namespace

Executor::Executor(const Model& model,
                   const absl::flat_hash_set<std::string>& watched)
    : sessions_(std::make_unique<SessionCache>()) {
  const GraphIndex index(model);
  program_ =
      std::make_unique<Program>(model.graph, std::span<const std::string>(),
                                BuildContext{index, watched, PackingFor(model),
                                             *sessions_, kernels_by_node_});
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
