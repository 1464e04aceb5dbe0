#include "server/logging.h"

#include <cstdio>
#include <string>

#include "absl/log/check.h"
#include "absl/log/globals.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "google/protobuf/json/json.h"
#include "server/log_line.pb.h"
#include "server/wire_text.h"

namespace quantd {
namespace {

LogFormat log_format = LogFormat::kText;

class Sink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    LogJob(entry.log_severity(), "", "", entry.text_message());
  }
};

std::string Format(const server::LogLine& line) {
  std::string text;
  if (log_format == LogFormat::kJson) {
    CHECK_OK(google::protobuf::json::MessageToJsonString(
        line, &text, {.preserve_proto_field_names = true}));
    return text;
  }
  text = absl::StrCat(line.time(), " ", line.level(), " ");
  if (!line.job_id().empty()) {
    absl::StrAppend(&text, "tenant=", line.tenant(), " job_id=", line.job_id(),
                    " ");
  }
  return text + absl::Utf8SafeCEscape(line.message());
}

}  // namespace

void StartLogging(LogFormat format) {
  log_format = format;
  absl::AddLogSink(new Sink());
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
}

void LogJob(absl::LogSeverity severity, std::string_view tenant,
            std::string_view job_id, std::string_view message) {
  server::LogLine line;
  line.set_time(absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(),
                                 absl::UTCTimeZone()));
  line.set_level(absl::AsciiStrToLower(absl::LogSeverityName(severity)));
  line.set_message(EscapeInvalidUtf8(message));
  line.set_tenant(tenant);
  line.set_job_id(job_id);
  std::fputs((Format(line) + "\n").c_str(), stderr);
}

}  // namespace quantd
