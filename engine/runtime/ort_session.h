#ifndef QUANTD_ENGINE_RUNTIME_ORT_SESSION_H_
#define QUANTD_ENGINE_RUNTIME_ORT_SESSION_H_

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/model_files.h"
#include "engine/runtime/value.h"

namespace Ort {  // NOLINT(readability-identifier-naming)
struct Session;
}  // namespace Ort

namespace quantd {

// A model loaded in ONNX Runtime. Each run uses the calling thread alone, and
// several threads may run at once. Errors carry the runtime's own message.
class OrtSession {
 public:
  enum class Mode {
    kStock,        // The default settings: what users get.
    kStockSigned,  // The same, but keeping activations as int8.
    kAsWritten,    // No fusions.
  };

  // Any external tensor must be in `files`. `optimized`, if given, receives the
  // serialized model that the runtime runs, which must be under 2 GiB.
  static absl::StatusOr<OrtSession> Load(const ModelFiles& files, Mode mode,
                                         SharedBytes* optimized = nullptr);

  // Takes plain layouts. An empty value is not fed. Gives all the outputs.
  absl::StatusOr<std::vector<Value>> Run(std::span<const std::string> names,
                                         std::span<const Value> inputs) const;

 private:
  OrtSession() = default;

  std::shared_ptr<Ort::Session> session_;
  std::vector<std::string> output_names_;
};

// The tensors in a value: itself, a sequence's elements, or a map's values.
absl::StatusOr<std::vector<Tensor>> TensorsIn(const Value& value);

// A sequence of one or more tensors, as ONNX's node tests feed them.
absl::StatusOr<Value> MakeSequence(std::span<const Tensor> elements);

std::string OnnxRuntimeVersion();

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_ORT_SESSION_H_
