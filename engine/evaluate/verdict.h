#ifndef QUANTD_ENGINE_EVALUATE_VERDICT_H_
#define QUANTD_ENGINE_EVALUATE_VERDICT_H_

#include <optional>

#include "engine/evaluate/output_tally.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// Holds the report's outputs to the requirements in its options.
// `known_sqnr_db`, if any, is what the same model had on better samples.
v1::Verdict Judge(const v1::Report& report, std::optional<Drop> drop,
                  std::optional<double> known_sqnr_db = {});

}  // namespace quantd

#endif  // QUANTD_ENGINE_EVALUATE_VERDICT_H_
