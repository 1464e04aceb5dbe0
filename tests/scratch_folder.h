#ifndef QUANTD_TESTS_SCRATCH_FOLDER_H_
#define QUANTD_TESTS_SCRATCH_FOLDER_H_

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "gtest/gtest.h"

namespace quantd {

// A new folder, which is removed with this object.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string name = testing::TempDir() + "quantd-test-XXXXXX";
    CHECK(mkdtemp(name.data()) != nullptr);
    path_ = std::filesystem::canonical(name);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }

  std::filesystem::path Write(std::string_view name,
                              std::string_view bytes = "") const {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << bytes;
    return file;
  }

  // Relative paths of all regular files below it.
  std::vector<std::string> Files() const {
    std::vector<std::string> files;
    for (const auto& entry :
         std::filesystem::recursive_directory_iterator(path_)) {
      if (entry.is_regular_file()) {
        files.push_back(entry.path().lexically_relative(path_));
      }
    }
    return files;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace quantd

#endif  // QUANTD_TESTS_SCRATCH_FOLDER_H_
