// Reasons tell apart the causes of one status code. Clients depend on the
// names, which docs/reference/api.md lists.
#ifndef QUANTD_SERVER_ERRORS_H_
#define QUANTD_SERVER_ERRORS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "quantd/v1/service.pb.h"

namespace quantd {

inline constexpr std::string_view kBlobMissing = "BLOB_MISSING";
inline constexpr std::string_view kDataDamaged = "DATA_DAMAGED";
inline constexpr std::string_view kDiskFull = "DISK_FULL";
inline constexpr std::string_view kMemoryLimit = "MEMORY_LIMIT";
inline constexpr std::string_view kQueueFull = "QUEUE_FULL";
inline constexpr std::string_view kTimeLimit = "TIME_LIMIT";
inline constexpr std::string_view kTooManyCalls = "TOO_MANY_CALLS";
inline constexpr std::string_view kWorkerCrashed = "WORKER_CRASHED";

absl::Status WithReason(std::string_view reason, absl::Status status);

// Empty if it has none.
std::string ReasonOf(const absl::Status& status);

v1::JobError ToJobError(const absl::Status& status);
absl::Status ToStatus(const v1::JobError& error);

absl::Status ShuttingDown();

// For what the server stored and cannot give back. Submitting again mends it.
absl::Status DataDamaged(std::string_view message);

}  // namespace quantd

#endif  // QUANTD_SERVER_ERRORS_H_
