#ifndef QUANTD_CLIENT_CPP_OUTPUT_H_
#define QUANTD_CLIENT_CPP_OUTPUT_H_

#include <filesystem>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "client/cpp/data/file.h"
#include "quantd/v1/data.pb.h"

namespace quantd {

// A file that appears whole, on Commit, or not at all. A link at the path is
// replaced, not followed.
class OutputFile {
 public:
  // A path that cannot be written is InvalidArgument.
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(
      const std::filesystem::path& path);

  ~OutputFile();

  absl::Status Append(std::string_view bytes) { return file_.Append(bytes); }
  absl::Status Commit();

 private:
  OutputFile(std::filesystem::path path, std::filesystem::path draft,
             int descriptor);

  std::filesystem::path path_;
  std::filesystem::path draft_;
  File file_;
};

// Downloads a model to `path`, and its side files to the same folder. They come
// first, so that the model never names a file that is missing.
absl::Status SaveModel(const Client& client, const v1::Model& model,
                       const std::filesystem::path& path);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_OUTPUT_H_
