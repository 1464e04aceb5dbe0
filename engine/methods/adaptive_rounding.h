// Error-compensating rounding, after GPTQ. With X a layer's patches in the
// float model and Z those in the quantized one, it looks for weights V on the
// grid that make
//
//   |X W - Z V|^2 + damping * |W - V|^2
//
// small. So V also makes up for the errors of the layers before.
#ifndef QUANTD_ENGINE_METHODS_ADAPTIVE_ROUNDING_H_
#define QUANTD_ENGINE_METHODS_ADAPTIVE_ROUNDING_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/encoding/encoding.h"
#include "engine/graph/linear.h"
#include "engine/runtime/sgemm.h"

namespace quantd {

// `inputs` is Z, and `errors` is X - Z. `block` inputs are solved for together.
// Gives V as floats, in the shape of the weights, or nothing if not all is
// finite.
absl::StatusOr<std::optional<Tensor>> RoundAdaptively(
    const Linear& linear, const Encoding& grid, const Matrix& inputs,
    const Matrix& errors, int64_t block, const SampleRunner& runner);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METHODS_ADAPTIVE_ROUNDING_H_
