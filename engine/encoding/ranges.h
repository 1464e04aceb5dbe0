// The ways to choose a tensor's range from its statistics, one file each.
#ifndef QUANTD_ENGINE_ENCODING_RANGES_H_
#define QUANTD_ENGINE_ENCODING_RANGES_H_

#include "engine/encoding/statistics.h"

namespace quantd {

// The range for which a grid of `steps` steps has the least squared error,
// clipping and rounding together. It holds zero and lies within the extremes.
Bounds MseRange(const Statistics& statistics, int steps);

// The same for a grid with `steps` steps on each side of zero.
float MseThreshold(const Statistics& statistics, int steps);

// Element floor(share * N) of the N sorted magnitudes, as in TVM. The answer is
// never below it, nor more than one bin above: 1/2048 of the largest magnitude.
float PercentileThreshold(const Statistics& statistics, double share);

// Cuts each tail for itself: the same element of the sorted values, and its
// mirror image from the other end. It holds zero.
Bounds PercentileRange(const Statistics& statistics, double share);

// TVM's threshold: of the windows around zero in a histogram of 8,001 bins, the
// one that 255 levels describe with the least Kullback-Leibler divergence.
float KlThreshold(const Statistics& statistics);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ENCODING_RANGES_H_
