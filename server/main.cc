#include "engine/pipeline.h"
#include "server/command_line.h"

int main(int argc, char** argv) {
  return quantd::QuantdMain(argc, argv, quantd::Quantize);
}
