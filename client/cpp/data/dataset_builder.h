#ifndef QUANTD_CLIENT_CPP_DATA_DATASET_BUILDER_H_
#define QUANTD_CLIENT_CPP_DATA_DATASET_BUILDER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "client/cpp/data/dataset.h"
#include "client/cpp/data/labels.h"

namespace quantd {

// Gathers a data set file by file, and keeps count of the samples so that
// labels find theirs.
class DatasetBuilder {
 public:
  DatasetBuilder(std::span<const ModelInput> inputs,
                 std::shared_ptr<File> spool)
      : inputs_(inputs), dataset_{.spool = std::move(spool)} {}

  // Matches the arrays of one file to the inputs, and cuts them into batches.
  // `in_input_order` lets position decide where no name matches.
  absl::Status AddArrays(const std::string& file,
                         const std::vector<StoredArray>& arrays,
                         bool in_input_order);

  absl::Status AddImages(const std::vector<std::filesystem::path>& files,
                         const Preprocessor& preprocessor);

  // Call it after all files are added.
  absl::Status SetLabels(const Labels& labels);

  // The same note on many files is given once.
  void Note(const std::string& file, const std::string& text);

  Dataset Finish() &&;

 private:
  // Which of the samples, counted over all files, a batch holds.
  struct SampleRange {
    int64_t first = 0;
    int64_t count = 0;
  };
  struct NotedFiles {
    std::string first;
    int64_t count = 0;
  };

  absl::StatusOr<std::vector<const StoredArray*>> MatchToInputs(
      const std::string& file, const std::vector<StoredArray>& arrays,
      bool in_input_order);
  absl::Status AddBatches(const std::string& name,
                          std::span<const SpooledArray> arrays);
  void LeaveOut(const std::string& file, int64_t samples);

  std::span<const ModelInput> inputs_;
  Dataset dataset_;
  std::vector<std::string> files_;
  std::vector<SampleRange> ranges_;  // One for each batch.
  int64_t samples_ = 0;              // Those left out too.
  std::map<std::string, NotedFiles> notes_;
};

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_DATASET_BUILDER_H_
