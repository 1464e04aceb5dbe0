#ifndef QUANTD_CLIENT_CLI_EXIT_CODE_H_
#define QUANTD_CLIENT_CLI_EXIT_CODE_H_

namespace quantd {

enum ExitCode {
  kExitDone = 0,
  kExitFailed = 1,  // The job or the connection.
  kExitBadInput = 2,
  kExitRequirementMissed = 3,
};

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_EXIT_CODE_H_
