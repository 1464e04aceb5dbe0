#include "engine/onnx/import.h"

#include <string>
#include <string_view>

#include "common/shared_bytes.h"
#include "engine/base/model_files.h"
#include "tests/fuzz/fuzzers.h"

namespace quantd {

void FuzzImport(std::string_view bytes) {
  // The seed with external data names this file.
  const ModelFiles files{
      .onnx = SharedBytes(std::string(bytes)),
      .external_data = {{"weights.bin", SharedBytes(std::string(256, '\1'))}}};
  ImportModel(files).IgnoreError();
}

}  // namespace quantd
