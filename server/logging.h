#ifndef QUANTD_SERVER_LOGGING_H_
#define QUANTD_SERVER_LOGGING_H_

#include <string_view>

#include "absl/base/log_severity.h"

namespace quantd {

enum class LogFormat { kJson, kText };

// From now on LOG, which gRPC uses too, writes one line for each entry to
// standard error. No text in a message can forge another line.
void StartLogging(LogFormat format);

void LogJob(absl::LogSeverity severity, std::string_view tenant,
            std::string_view job_id, std::string_view message);

}  // namespace quantd

#endif  // QUANTD_SERVER_LOGGING_H_
