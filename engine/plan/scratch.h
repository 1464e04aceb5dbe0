#ifndef QUANTD_ENGINE_PLAN_SCRATCH_H_
#define QUANTD_ENGINE_PLAN_SCRATCH_H_

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/base/host.h"
#include "engine/plan/tensor_file.h"

namespace quantd {

// The files of Host::scratch_folder. What is stored comes back mapped, and so
// takes no memory of its own. Without a folder it stays in memory, and cannot
// be found again. Thread-safe, for different names.
class Scratch {
 public:
  explicit Scratch(const Host& host)
      : folder_(host.scratch_folder), on_checkpoint_(host.on_checkpoint) {}

  // Joins the pieces. The file is replaced whole or not at all.
  absl::StatusOr<SharedBytes> Store(std::string_view name,
                                    std::span<const SharedBytes> pieces) const;
  absl::StatusOr<TensorFile> Store(std::string_view name,
                                   const TensorFile& tensors) const;

  // The same, for what was slow to compute and will not change.
  absl::StatusOr<TensorFile> Checkpoint(std::string_view name,
                                        const TensorFile& tensors) const;

  // Nothing if the file is absent or damaged.
  std::optional<TensorFile> Find(std::string_view name) const;

 private:
  std::filesystem::path folder_;
  std::function<void(std::string_view)> on_checkpoint_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_PLAN_SCRATCH_H_
