// The files and the text that the server's answers become.
#ifndef QUANTD_CLIENT_CLI_RESULTS_H_
#define QUANTD_CLIENT_CLI_RESULTS_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "client/cli/exit_code.h"
#include "client/cli/flags.h"
#include "client/cli/progress.h"
#include "client/cli/used_paths.h"
#include "client/cpp/client.h"
#include "client/cpp/output.h"

namespace quantd {

// The value of --json is a file, "-" for standard output, or empty.
absl::Status CheckJsonPath(const std::string& json, UsedPaths used);
// Prints `text`, unless the message as JSON takes its place.
absl::Status PrintAnswer(const google::protobuf::Message& message,
                         std::string_view text, const std::string& json);

// The side file of a plan.
std::filesystem::path PlanWeightsPath(const std::string& plan);

absl::Status CheckReportPaths(const ReportFlags& flags, UsedPaths& used);
absl::Status AddReports(const v1::Report& report, const ReportFlags& flags,
                        OutputSet& outputs);

// What --output names.
enum class ResultKind { kModel, kModelAndParts, kFolder };

// `used` holds the inputs.
absl::Status CheckResultPaths(const ResultFlags& flags, ResultKind kind,
                              UsedPaths used);

// Downloads all that the flags ask for, and then lets it appear. `inputs` are
// neither replaced nor removed.
absl::Status SaveResult(const Client& client,
                        const v1::QuantizeModelResponse& result,
                        const ResultFlags& flags, const UsedPaths& inputs,
                        ProgressDisplay& progress);

// Prints the summary. A failed verdict also goes to standard error, after
// `consequence`.
ExitCode Conclude(const v1::Report& report, std::string_view consequence);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_RESULTS_H_
