#include "client/cpp/data/cut.h"

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int64_t kAny = kAnyExtent;

struct Case {
  std::optional<Dimensions> wanted;
  Dimensions given;
};

// Each batch as "shape@offset" for each input, in bytes of one-byte elements.
absl::StatusOr<std::vector<std::string>> Cut(const std::vector<Case>& cases) {
  std::vector<ModelInput> inputs;
  std::vector<SpooledArray> arrays;
  for (const auto& [wanted, given] : cases) {
    inputs.push_back({absl::StrCat("in", inputs.size()), {}, wanted});
    arrays.push_back(
        {v1::DATA_TYPE_UINT8, given, 0, Must(CheckedArrayBytes(given, 1))});
  }
  const auto cut = CutToFit(inputs, arrays, *Must(File::Temporary()));
  if (!cut.ok()) return cut.status();
  std::vector<std::string> lines;
  for (const auto& batch : cut->batches) {
    lines.push_back(
        absl::StrJoin(batch, " ", [](auto* text, const auto& array) {
          absl::StrAppend(text, DimensionsText(array.shape), "@", array.offset);
        }));
  }
  if (cut->left_over > 0) {
    lines.push_back(absl::StrCat(cut->left_over, " left"));
  }
  return lines;
}

auto IsRefused(const std::string& message) {
  return FailsWith(absl::StatusCode::kInvalidArgument, HasSubstr(message));
}

TEST(CutTest, WhatFitsIsOneBatch) {
  EXPECT_THAT(Must(Cut({{{{kAny, 4}}, {9, 4}}})), ElementsAre("[9, 4]@0"));
  EXPECT_THAT(Must(Cut({{{{9, 4}}, {9, 4}}})), ElementsAre("[9, 4]@0"));
  EXPECT_THAT(Must(Cut({{std::nullopt, {9, 4}}})), ElementsAre("[9, 4]@0"));
}

TEST(CutTest, CutsToAFixedBatchSize) {
  EXPECT_THAT(Must(Cut({{{{1, 4}}, {2, 4}}})),
              ElementsAre("[1, 4]@0", "[1, 4]@4"));
  EXPECT_THAT(Must(Cut({{{{3, 4}}, {8, 4}}})),
              ElementsAre("[3, 4]@0", "[3, 4]@12", "2 left"));
}

TEST(CutTest, RemovesAnExtraLeadingAxis) {
  EXPECT_THAT(Must(Cut({{{{kAny, 4}}, {2, 3, 4}}})),
              ElementsAre("[3, 4]@0", "[3, 4]@12"));
}

TEST(CutTest, GivesOneSampleItsBatchAxis) {
  EXPECT_THAT(Must(Cut({{{{kAny, 3, 4}}, {3, 4}}})),
              ElementsAre("[1, 3, 4]@0"));
  EXPECT_THAT(Cut({{{{2, 3, 4}}, {3, 4}}}), IsRefused("takes [2, 3, 4]"));
}

TEST(CutTest, SharesWhatIsGivenOnce) {
  EXPECT_THAT(Must(Cut({{Dimensions{}, {}},
                        {{{1, 4}}, {2, 4}},
                        {{{2, 5}}, {2, 5}},
                        {Dimensions{}, {1}}})),
              ElementsAre("[]@0 [1, 4]@0 [2, 5]@0 []@0",
                          "[]@0 [1, 4]@4 [2, 5]@0 []@0"));
}

TEST(CutTest, ADynamicInputIsCutAlongWithTheOthers) {
  EXPECT_THAT(Must(Cut({{{{kAny, 4}}, {2, 4}}, {Dimensions{}, {2}}})),
              ElementsAre("[1, 4]@0 []@0", "[1, 4]@4 []@1"));
}

TEST(CutTest, RefusesWhatCannotFit) {
  EXPECT_THAT(Cut({{{{1, 4}}, {2, 4}}, {{{1, 4}}, {3, 4}}}),
              IsRefused(R"("in0" has shape [2, 4] and "in1" has [3, 4])"));
  EXPECT_THAT(Cut({{{{8, 4}}, {7, 4}}}), IsRefused("too few samples"));
  EXPECT_THAT(Cut({{{{1, 4}}, {0, 4}}}), IsRefused("no samples"));
  EXPECT_THAT(Cut({{{{1, 3, 8, 8}}, {5, 8, 8, 3}}}),
              IsRefused("the model takes channels first"));
  EXPECT_THAT(Cut({{{{1}}, {1'000'001}}}), IsRefused("the limit is 1000000"));
}

}  // namespace
}  // namespace quantd
