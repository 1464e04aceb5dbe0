#ifndef QUANTD_ENGINE_EVALUATE_VERDICT_H_
#define QUANTD_ENGINE_EVALUATE_VERDICT_H_

#include "quantd/v1/report.pb.h"

namespace quantd {

// Holds the report's outputs to the requirements in its options.
v1::Verdict Judge(const v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_VERDICT_H_
