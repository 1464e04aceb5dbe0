// Copies of models for the linked ONNX Runtime to run on a CPU.
#ifndef QUANTD_ENGINE_LANGUAGE_RUNNABLE_H_
#define QUANTD_ENGINE_LANGUAGE_RUNNABLE_H_

#include "absl/status/statusor.h"
#include "engine/base/model_files.h"
#include "engine/graph/model.h"

namespace quantd {

// Whether most of the weights have 16 bits.
bool HasHalfPrecision(const Model& model);
// Has a model compute in float32. Its matrices are widened only while in use.
void WidenLazily(Model& model, DType half);

// Some attributes of later runtimes say how a cache is stored, and change no
// result. The linked one refuses them.
bool HasCacheHints(const Model& model);
void DropCacheHints(Model& model);
absl::StatusOr<ModelFiles> WithoutCacheHints(const ModelFiles& files);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_RUNNABLE_H_
