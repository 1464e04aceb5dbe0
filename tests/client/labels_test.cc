#include "client/cpp/data/labels.h"

#include <string>
#include <string_view>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

using std::string_view_literals::operator""sv;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

auto IsRefused(const std::string& message) {
  return FailsWith(absl::StatusCode::kInvalidArgument, HasSubstr(message));
}

TEST(LabelsTest, ReadsTheSameLabelsHoweverTheyWereSaved) {
  for (
      const std::string_view text : {
          "3\n0\n12\n"sv,
          "3\r0\r12"sv,
          "\xef\xbb\xbf 3 \r\n\r\n0\r\n12\r\n\r\n"sv,
          "\xff\xfe"
          "3\0\n\0"
          "0\0\n\0"
          "1\0"
          "2\0"sv,
          "3, 0, 12"sv,
          "3.000\n0.000\n12.000\n"sv,
          "3.000000000000000000e+00\n0.0\n1.2e1\n"sv,
          "digit\n\"3\"\n\"0\"\n\"12\"\n"sv,
          "class id\n3\n0\n12\n"sv,
          "label;\n3,0;\n0,0;\n12,0;\n;\n"sv,
          ",0\n0,3\n1,0\n2,12\n"sv,
          "id,digit\n1,3\n2,0\n3,12\n"sv,
          "sep=;\nweight;Label\n0,5;3\n0,7;0\n1,5;12\n"sv,
          "Validation set,2024\n\nn,label,note\n5,3,\"a, \"\"b\"\"\nc\"\n6,0,\n7,12,x\n"sv,
          "class\tclass_id\ncat\t3\ndog\t0\nowl\t12\n"sv,
          "a.jpg  3\nb.jpg  0\nc.jpg 12\n"sv,
          "label\n3\n0\nlabel\n12\n"sv,
      }) {
    const absl::StatusOr<Labels> labels = ParseLabelText(text);
    ASSERT_TRUE(labels.ok()) << text << labels.status();
    EXPECT_THAT(labels->classes, ElementsAre(3, 0, 12)) << text;
  }
}

TEST(LabelsTest, NamesTheLineOfWhatIsWrongOrAmbiguous) {
  EXPECT_THAT(ParseLabelText("1\n\n2.5\n"),
              IsRefused(R"(line 3: "2.5" is not)"));
  EXPECT_THAT(ParseLabelText("1\n-1\n"), IsRefused(R"(line 2: "-1" is not)"));
  EXPECT_THAT(ParseLabelText("label\ncat\n"), IsRefused(R"(line 2: "cat")"));
  EXPECT_THAT(ParseLabelText("a.jpg,1\nb.jpg,\n"), IsRefused(R"(line 2: "")"));
  EXPECT_THAT(ParseLabelText("a.jpg,\nb.jpg,1\n"), IsRefused("line 1"));
  EXPECT_THAT(ParseLabelText("5,7\n3,1\n"),
              IsRefused(R"(line 1: either "5" or "7")"));
  EXPECT_THAT(ParseLabelText("999\n1.000\n"),
              IsRefused(R"(line 2: "1.000" has either)"));
  EXPECT_THAT(ParseLabelText("1\n\"2\n3\n"), IsRefused("line 2: a quotation"));
  EXPECT_THAT(ParseLabelText("label\n"), IsRefused("no labels"));
  EXPECT_THAT(ParseLabelText(" \n"), IsRefused("no labels"));
  EXPECT_THAT(ParseLabelText("PK\3\4"), IsRefused("workbook"));
}

TEST(LabelsTest, FindsFilesByTheLongestEndOfTheirPath) {
  const Labels labels = Must(ParseLabelText(
      "image,label\nC:\\set\\dog\\1.jpg,7\ncat/1.jpg,4\nowl,9\n"));
  EXPECT_THAT(
      Must(ClassesOfFiles(labels, {"x/cat/1.jpg", "x/dog/1.jpg", "x/owl.PNG"})),
      ElementsAre(4, 7, 9));
  EXPECT_THAT(ClassesOfFiles(labels, {"x/1.jpg"}), IsRefused("both 7 and 4"));
  EXPECT_THAT(ClassesOfFiles(labels, {"x/2.jpg"}),
              IsRefused("no row names x/2.jpg"));
}

TEST(LabelsTest, ARowForAnotherFoldersFileDoesNotCount) {
  const Labels labels = Must(ParseLabelText("cat/1.jpg,4\ndog/2.jpg,7\n"));
  EXPECT_THAT(ClassesOfFiles(labels, {"x/cat/1.jpg", "x/dog/1.jpg"}),
              IsRefused("x/dog/1.jpg"));
}

}  // namespace
}  // namespace quantd
