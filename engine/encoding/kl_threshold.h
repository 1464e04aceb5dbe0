#ifndef QUANTD_ENGINE_ENCODING_KL_THRESHOLD_H_
#define QUANTD_ENGINE_ENCODING_KL_THRESHOLD_H_

#include "engine/encoding/statistics.h"

namespace quantd {

// TVM's threshold: of the windows around zero in a histogram of 8,001 bins, the
// one that 255 levels describe with the least Kullback-Leibler divergence.
float KlThreshold(const Statistics& statistics);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ENCODING_KL_THRESHOLD_H_
