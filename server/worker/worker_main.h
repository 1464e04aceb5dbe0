#ifndef QUANTD_SERVER_WORKER_WORKER_MAIN_H_
#define QUANTD_SERVER_WORKER_WORKER_MAIN_H_

#include "engine/pipeline.h"

namespace quantd {

using Engine = decltype(&Quantize);

// The whole life of a worker process: runs the server's tasks one by one, and
// ends the process when the server is gone. Returns only if no server started
// this process, with the exit status.
int WorkerMain(Engine engine);

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_WORKER_MAIN_H_
