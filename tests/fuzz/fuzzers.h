// Each takes any bytes, and must neither crash, hang nor leak.
#ifndef QUANTD_TESTS_FUZZ_FUZZERS_H_
#define QUANTD_TESTS_FUZZ_FUZZERS_H_

#include <string_view>

namespace quantd {

void FuzzNpy(std::string_view bytes);
void FuzzNpz(std::string_view bytes);
void FuzzSafetensors(std::string_view bytes);
void FuzzTensorProto(std::string_view bytes);
void FuzzImage(std::string_view bytes);
void FuzzLabels(std::string_view bytes);
void FuzzModelOutline(std::string_view bytes);
void FuzzImport(std::string_view bytes);

}  // namespace quantd

#endif  // QUANTD_TESTS_FUZZ_FUZZERS_H_
