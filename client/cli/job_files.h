#ifndef QUANTD_CLIENT_CLI_JOB_FILES_H_
#define QUANTD_CLIENT_CLI_JOB_FILES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "quantd/v1/service.pb.h"

namespace quantd {

struct JobFile {
  std::string name;
  v1::Blob blob;
};

// What a completed job has to download, the model first. The names are those
// that `jobs fetch` would give the files beside a model named after the job's.
absl::StatusOr<std::vector<JobFile>> FilesOf(const v1::Job& job);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_JOB_FILES_H_
