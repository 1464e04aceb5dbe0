#include "engine/pipeline.h"
#include "engine/tasks/tasks.h"
#include "server/command_line.h"

int main(int argc, char** argv) {
  return quantd::QuantdMain(argc, argv,
                            {
                                .quantize = quantd::Quantize,
                                .inspect = quantd::InspectModel,
                                .compare = quantd::CompareModels,
                                .split = quantd::SplitModel,
                            });
}
