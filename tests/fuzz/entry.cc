#include <cstddef>
#include <cstdint>

#include "tests/fuzz/fuzzers.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  quantd::QUANTD_FUZZ_FUNCTION({reinterpret_cast<const char*>(data), size});
  return 0;
}
