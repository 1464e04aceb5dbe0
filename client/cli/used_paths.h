#ifndef QUANTD_CLIENT_CLI_USED_PATHS_H_
#define QUANTD_CLIENT_CLI_USED_PATHS_H_

#include <filesystem>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "client/cpp/data/onnx_reader.h"

namespace quantd {

// Says whether a file name is one of a family, such as piece-N.onnx.
using NameFamily = bool (*)(std::string_view);

// The files that a command reads and writes. It refuses beforehand what would
// fail, or destroy an input, after the work is done. Empty paths are ignored.
class UsedPaths {
 public:
  void AddInputs(std::initializer_list<std::filesystem::path> paths);
  void AddInput(const LocalModel& model);

  absl::Status AddOutputs(std::initializer_list<std::filesystem::path> paths);

  // For a folder, which need not exist, in which all files of a family are to
  // be replaced. Call it after the other paths are added.
  absl::Status CheckOutputFolder(const std::filesystem::path& folder,
                                 NameFamily family) const;

  // Fails if the command uses the file for something else.
  absl::Status CheckUnused(const std::filesystem::path& output) const;

 private:
  std::vector<std::filesystem::path> paths_;
};

// The files of a family that are in a folder now.
std::vector<std::filesystem::path> ListFamily(
    const std::filesystem::path& folder, NameFamily family);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_USED_PATHS_H_
