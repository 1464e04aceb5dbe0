#ifndef QUANTD_SERVER_JOBS_LOCAL_DISPATCHER_H_
#define QUANTD_SERVER_JOBS_LOCAL_DISPATCHER_H_

#include <memory>

#include "server/jobs/dispatcher.h"

namespace quantd {

// For one server on a bucket, without Temporal. It stores nothing: after a
// restart, the unfinished records start their activities again.
std::unique_ptr<Dispatcher> MakeLocalDispatcher();

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_LOCAL_DISPATCHER_H_
