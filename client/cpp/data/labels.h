#ifndef QUANTD_CLIENT_CPP_DATA_LABELS_H_
#define QUANTD_CLIENT_CPP_DATA_LABELS_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace quantd {

struct Labels {
  std::vector<int64_t> classes;  // Zero-based.
  // The file that each belongs to, if the table has such a column.
  std::vector<std::string> files;
};

// Reads a .npy file, or a text file with ParseLabelText. Errors name the file.
absl::StatusOr<Labels> ReadLabels(const std::filesystem::path& path);

// Reads a list or table as docs/reference/data.md describes. Errors name the
// line.
absl::StatusOr<Labels> ParseLabelText(std::string_view bytes);

// The class of each of `files`, by the names in `labels.files`. A name may lack
// the extension, and have more or fewer of the folders before it.
absl::StatusOr<std::vector<int64_t>> ClassesOfFiles(
    const Labels& labels, const std::vector<std::string>& files);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_LABELS_H_
