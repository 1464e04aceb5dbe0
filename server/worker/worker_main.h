#ifndef QUANTD_SERVER_WORKER_WORKER_MAIN_H_
#define QUANTD_SERVER_WORKER_WORKER_MAIN_H_

#include "server/worker/perform.h"

namespace quantd {

// The whole life of a launcher: forks a worker for each of the server's tasks,
// and ends the process when the server is gone. Returns only if no server
// started this process, with the exit status.
int WorkerMain(const Engine& engine);

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_WORKER_MAIN_H_
