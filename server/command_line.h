#ifndef QUANTD_SERVER_COMMAND_LINE_H_
#define QUANTD_SERVER_COMMAND_LINE_H_

#include "server/worker/worker_main.h"

namespace quantd {

// The program: the server, or as `quantd worker` one of its worker processes.
// Returns the exit status.
int QuantdMain(int argc, char** argv, const Engine& engine);

}  // namespace quantd

#endif  // QUANTD_SERVER_COMMAND_LINE_H_
