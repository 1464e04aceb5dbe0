#ifndef QUANTD_ENGINE_BASE_MODEL_FILES_H_
#define QUANTD_ENGINE_BASE_MODEL_FILES_H_

#include <cstdint>
#include <map>
#include <string>

#include "common/shared_bytes.h"

namespace quantd {

// A serialized ONNX model and its side files.
struct ModelFiles {
  SharedBytes onnx;
  std::map<std::string, SharedBytes> external_data;  // By location.

  uint64_t TotalBytes() const {
    uint64_t total = onnx.size();
    for (const auto& [location, bytes] : external_data) total += bytes.size();
    return total;
  }
};

struct NamedModel {
  std::string name;
  ModelFiles files;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_BASE_MODEL_FILES_H_
