// Reports as text, so that all clients say the same.
#ifndef QUANTD_SERVER_SUMMARY_H_
#define QUANTD_SERVER_SUMMARY_H_

#include "quantd/v1/tasks.pb.h"

namespace quantd {

// Each fills in the message's `summary`, and a report's heading. That is done
// for every answer, so results that were stored without them get them too.
void AddSummary(v1::Report& report);
void AddSummary(v1::InspectModelResponse& response);

}  // namespace quantd

#endif  // QUANTD_SERVER_SUMMARY_H_
