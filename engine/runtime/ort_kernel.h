#ifndef QUANTD_ENGINE_RUNTIME_ORT_KERNEL_H_
#define QUANTD_ENGINE_RUNTIME_ORT_KERNEL_H_

#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "engine/graph/model.h"
#include "engine/runtime/kernel.h"
#include "engine/runtime/ort_session.h"

namespace quantd {

// One-node sessions, shared by all nodes that differ only in their names.
// Thread-safe.
class SessionCache {
 public:
  // The one cache of all executors that are alive.
  static std::shared_ptr<SessionCache> Shared();

  absl::StatusOr<const OrtSession*> Get(const std::string& onnx);

 private:
  absl::Mutex mutex_;
  absl::node_hash_map<std::string, OrtSession> sessions_
      ABSL_GUARDED_BY(mutex_);
};

// Runs any node in ONNX Runtime. It takes the node's inputs, constant ones too,
// and then its captures. The arguments must outlive it.
std::unique_ptr<Kernel> MakeOrtKernel(const Model& model, const Node& node,
                                      SessionCache& sessions);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_ORT_KERNEL_H_
