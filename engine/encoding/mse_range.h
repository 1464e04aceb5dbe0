#ifndef QUANTD_ENGINE_ENCODING_MSE_RANGE_H_
#define QUANTD_ENGINE_ENCODING_MSE_RANGE_H_

#include "engine/encoding/statistics.h"

namespace quantd {

// The range for which a grid of `steps` steps has the least squared error,
// clipping and rounding together. It holds zero and lies within the extremes.
Bounds MseRange(const Statistics& statistics, int steps);

// The same for a grid with `steps` steps on each side of zero.
float MseThreshold(const Statistics& statistics, int steps);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ENCODING_MSE_RANGE_H_
