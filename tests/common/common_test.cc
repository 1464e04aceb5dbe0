#include <filesystem>
#include <fstream>
#include <string>

#include "absl/status/status.h"
#include "common/sha256.h"
#include "common/shared_bytes.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

using ::testing::HasSubstr;

TEST(Sha256Test, MatchesTheStandardsVectorInPieces) {
  Sha256 hash;
  hash.Update("a");
  hash.Update("bc");
  EXPECT_EQ(hash.FinishHex(),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(SharedBytesTest, SliceOutlivesTheMappingAndTheFile) {
  const std::string path = testing::TempDir() + "shared_bytes_test";
  std::ofstream(path) << "0123456789";
  const SharedBytes slice = Must(SharedBytes::MapFile(path)).Slice(2, 3);
  std::filesystem::remove(path);
  EXPECT_EQ(slice.view(), "234");
}

TEST(SharedBytesTest, RefusesAFolder) {
  EXPECT_THAT(SharedBytes::MapFile(testing::TempDir()),
              FailsWith(absl::StatusCode::kInvalidArgument,
                        HasSubstr("not a regular file")));
}

}  // namespace
}  // namespace quantd
