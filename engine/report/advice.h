#ifndef QUANTD_ENGINE_REPORT_ADVICE_H_
#define QUANTD_ENGINE_REPORT_ADVICE_H_

#include "quantd/v1/report.pb.h"

namespace quantd {

// Adds what to try next to the verdict of a finished quantization report.
void Advise(v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_ENGINE_REPORT_ADVICE_H_
