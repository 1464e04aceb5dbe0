#ifndef QUANTD_ENGINE_ENCODING_PERCENTILE_RANGE_H_
#define QUANTD_ENGINE_ENCODING_PERCENTILE_RANGE_H_

#include "engine/encoding/statistics.h"

namespace quantd {

// Element floor(share * N) of the N sorted magnitudes, as in TVM. The answer is
// never below it, nor more than one bin above: 1/2048 of the largest magnitude.
float PercentileThreshold(const Statistics& statistics, double share);

// Cuts each tail for itself: the same element of the sorted values, and its
// mirror image from the other end. It holds zero.
Bounds PercentileRange(const Statistics& statistics, double share);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ENCODING_PERCENTILE_RANGE_H_
