#ifndef QUANTD_SERVER_TEMPORAL_TEMPORAL_DISPATCHER_H_
#define QUANTD_SERVER_TEMPORAL_TEMPORAL_DISPATCHER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "server/jobs/dispatcher.h"
#include "server/metrics.h"
#include "server/options.h"

namespace quantd {

// Temporal's standalone activities. An attempt is over once it has been silent
// for the lease timeout. Temporal learns tenants' names and jobs' ids, and
// nothing else. It connects at the first call, and again after any failure.
absl::StatusOr<std::unique_ptr<Dispatcher>> ConnectTemporal(
    const TemporalOptions& options, Metrics& metrics);

}  // namespace quantd

#endif  // QUANTD_SERVER_TEMPORAL_TEMPORAL_DISPATCHER_H_
