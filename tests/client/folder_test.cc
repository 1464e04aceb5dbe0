#include "client/cpp/data/folder.h"

#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/scratch_folder.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

using Names = std::vector<std::string>;

Names Listed(const ScratchFolder& folder) {
  Names names;
  for (const auto& file : Must(ListFolder(folder.path())).files) {
    names.push_back(file.lexically_relative(folder.path()));
  }
  return names;
}

void ExpectOrder(const Names& names) {
  const ScratchFolder folder;
  for (const std::string& name : names) folder.Write(name);
  EXPECT_EQ(Listed(folder), names);
}

TEST(FolderTest, NamesThatDifferOnlyInNumbersSortByThem) {
  ExpectOrder({"img2.png", "img09.JPG", "img10.png"});
  ExpectOrder({"2_9.npy", "2_10.npy", "10_1.npy"});
  ExpectOrder({"test_data_set_9/input_0.pb", "test_data_set_10/input_0.pb"});
  ExpectOrder({"labels.npy", "notes1.txt", "s2.npy", "s10.npy"});
}

TEST(FolderTest, OtherNamesSortByBytes) {
  ExpectOrder({"10ab.jpg", "9f3c.jpg", "B.jpg", "a.jpg"});
  ExpectOrder({"z.jpg", "a/z.jpg", "b/a.jpg"});
}

TEST(FolderTest, SkipsLitterAndCircles) {
  const ScratchFolder folder;
  for (const char* name :
       {"a/x.jpg", "a/._x.jpg", ".git/y.png", "Thumbs.db", "__MACOSX/x.jpg"}) {
    folder.Write(name);
  }
  std::filesystem::create_directory_symlink("..", folder.path() / "a/up");
  EXPECT_EQ(Listed(folder), Names{"a/x.jpg"});
}

}  // namespace
}  // namespace quantd
