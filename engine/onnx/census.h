#ifndef QUANTD_ENGINE_ONNX_CENSUS_H_
#define QUANTD_ENGINE_ONNX_CENSUS_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "engine/base/model_files.h"

namespace quantd {

// What a model file holds in all its graphs, with local functions inlined.
// Unlike an imported model, it has nothing that an opset upgrade adds.
struct Census {
  std::map<std::string, uint64_t> operators;
  uint64_t parameters = 0;
};

// Only for files that ImportModel has accepted.
absl::StatusOr<Census> TakeCensus(const ModelFiles& files);

}  // namespace quantd

#endif  // QUANTD_ENGINE_ONNX_CENSUS_H_
