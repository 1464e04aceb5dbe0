#ifndef QUANTD_TESTS_CLIENT_SCRATCH_FOLDER_H_
#define QUANTD_TESTS_CLIENT_SCRATCH_FOLDER_H_

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "gtest/gtest.h"

namespace quantd {

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string name = testing::TempDir() + "client-XXXXXX";
    CHECK(mkdtemp(name.data()) != nullptr);
    path_ = std::filesystem::canonical(name);
  }
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }

  std::filesystem::path Write(std::string_view name,
                              std::string_view bytes = "") const {
    std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << bytes;
    return file;
  }

 private:
  std::filesystem::path path_;
};

}  // namespace quantd

#endif  // QUANTD_TESTS_CLIENT_SCRATCH_FOLDER_H_
