#ifndef QUANTD_CLIENT_CPP_DATA_CUT_H_
#define QUANTD_CLIENT_CPP_DATA_CUT_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/data/array.h"
#include "client/cpp/data/onnx_reader.h"

namespace quantd {

struct CutArrays {
  // For each run of the model, an array for each of its inputs.
  std::vector<std::vector<SpooledArray>> batches;
  // Samples at the end that are too few for a fixed batch size.
  int64_t left_over = 0;
};

// Cuts one file's arrays, one for each input, into batches that fit the inputs.
// docs/reference/data.md gives the rules.
absl::StatusOr<CutArrays> CutToFit(std::span<const ModelInput> inputs,
                                   std::span<const SpooledArray> arrays,
                                   const File& spool);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_CUT_H_
