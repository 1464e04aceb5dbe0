#ifndef QUANTD_ENGINE_LANGUAGE_SITE_EQUATIONS_H_
#define QUANTD_ENGINE_LANGUAGE_SITE_EQUATIONS_H_

#include <span>

#include "absl/status/statusor.h"
#include "engine/language/rounding_sweep.h"

namespace quantd {

// One window at a site, in the float model and in the quantized one. All are
// float32. The residuals may be empty.
struct SiteValues {
  Tensor exact_input;
  Tensor rounded_input;
  Tensor exact_residual;
  Tensor rounded_residual;
};

// Sums the windows' rows into the equations, in an order that does not depend
// on the threads. `lone` is the site's matrix, if it has just one. `factors`
// are those of the input channels, as float16.
absl::StatusOr<NormalEquations> EquationsOf(std::span<const SiteValues> windows,
                                            const WeightMatrix* lone,
                                            const Tensor& factors,
                                            const SampleRunner& runner);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_SITE_EQUATIONS_H_
