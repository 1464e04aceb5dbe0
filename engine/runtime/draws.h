#ifndef QUANTD_ENGINE_RUNTIME_DRAWS_H_
#define QUANTD_ENGINE_RUNTIME_DRAWS_H_

#include <cstdint>

namespace Ort {  // NOLINT(readability-identifier-naming)
struct SessionOptions;
}  // namespace Ort

namespace quantd {

// Runs the operator of onnx/shared_draws.h.

// Says which sample the calling thread runs from now on, so that each sample
// has draws of its own, and the same ones in every model.
void DrawFor(uint64_t sample);

// Lets a session with these options run the operator.
void AddDrawOperator(Ort::SessionOptions& options);

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_DRAWS_H_
