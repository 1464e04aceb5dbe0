#ifndef QUANTD_ENGINE_JOB_H_
#define QUANTD_ENGINE_JOB_H_

#include "engine/data/datasets.h"
#include "engine/data/sample_runner.h"
#include "engine/stage_clock.h"
#include "engine/stage_dumps.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// What the stages of one quantization share.
struct Job {
  const Datasets& data;
  const SampleRunner& runner;
  StageClock& clock;
  StageDumps& dumps;
  v1::Report& report;  // Its options are resolved.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_JOB_H_
