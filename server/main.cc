#include "engine/tasks/admission.h"
#include "engine/tasks/quantize.h"
#include "engine/tasks/tasks.h"
#include "server/command_line.h"

int main(int argc, char** argv) {
  return quantd::QuantdMain(argc, argv,
                            {
                                .quantize = quantd::Quantize,
                                .inspect = quantd::InspectModel,
                                .compare = quantd::CompareModels,
                                .split = quantd::SplitModel,
                                .admit_quantize = quantd::AdmitQuantize,
                                .admit_compare = quantd::AdmitCompare,
                                .admit_split = quantd::AdmitSplit,
                                .warm_up = quantd::WarmUp,
                            });
}
