#ifndef QUANTD_ENGINE_LANGUAGE_SETTINGS_H_
#define QUANTD_ENGINE_LANGUAGE_SETTINGS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/base/host.h"
#include "engine/base/json.h"
#include "quantd/v1/data.pb.h"

namespace quantd {

// What a folder's configuration files say of its models. 0 is unknown.
struct Settings {
  static absl::StatusOr<Settings> Read(const v1::Folder& folder,
                                       const BlobOpener& open_blob);

  bool is_causal = false;
  int64_t context = 0;  // The most tokens that the decoder takes.
  int64_t vocabulary = 0;
  int64_t head_size = 0;
  std::optional<int64_t> start_token;
  std::vector<int64_t> end_tokens;
};

// An empty value if the folder has no such file, or if that is not JSON.
absl::StatusOr<Json> ReadJsonFile(const v1::Folder& folder,
                                  const std::string& path,
                                  const BlobOpener& open_blob);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_SETTINGS_H_
