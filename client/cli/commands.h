// quantctl's subcommands. Each runs in the file of its name.
#ifndef QUANTD_CLIENT_CLI_COMMANDS_H_
#define QUANTD_CLIENT_CLI_COMMANDS_H_

#include "absl/status/statusor.h"
#include "client/cli/exit_code.h"
#include "client/cli/flags.h"

namespace quantd {

absl::StatusOr<ExitCode> RunQuantize(const QuantizeFlags& flags);
absl::StatusOr<ExitCode> RunInspect(const InspectFlags& flags);
absl::StatusOr<ExitCode> RunCompare(const CompareFlags& flags);
absl::StatusOr<ExitCode> RunSplit(const SplitFlags& flags);
absl::StatusOr<ExitCode> RunConsole(const ConsoleFlags& flags);

absl::StatusOr<ExitCode> RunJobsList(const JobListFlags& flags);
absl::StatusOr<ExitCode> RunJobsGet(const JobFlags& flags);
// Also `jobs watch`, which asks for no file.
absl::StatusOr<ExitCode> RunJobsFetch(const JobFlags& flags);
absl::StatusOr<ExitCode> RunJobsCancel(const JobFlags& flags);
absl::StatusOr<ExitCode> RunJobsDelete(const JobFlags& flags);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_COMMANDS_H_
