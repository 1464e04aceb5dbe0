#ifndef QUANTD_CLIENT_CLI_INTERRUPTS_H_
#define QUANTD_CLIENT_CLI_INTERRUPTS_H_

#include <stop_token>

namespace quantd {

// From now on Ctrl-C, SIGTERM and a hang-up request a stop, so that the program
// can clean up; a second signal ends it at once. Call it once, before any
// thread starts.
std::stop_token StopOnInterrupt();

// If a signal requested that stop, ends the process by it, as shells expect.
void ExitIfInterrupted();

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_INTERRUPTS_H_
