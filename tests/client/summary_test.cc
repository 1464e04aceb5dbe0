#include "client/cli/summary.h"

#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"

namespace quantd {
namespace {

using ::testing::HasSubstr;

TEST(PrintedSummaryTest, PutsTheServersRowsBetweenAdviceAndWarnings) {
  v1::Report report;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
      R"(verdict { summary: "Bad." advice: "Do this." advice: "Or that." }
         summary { heading: "Size" lines: "One" lines: "Two" }
         warnings: "Mind the gap.")",
      &report));
  EXPECT_EQ(Summary(report), R"(FAILED        Bad.
Try next      Do this.
              Or that.
Size          One
              Two
Warnings      Mind the gap.
)");
}

TEST(PrintedSummaryTest, NamesCannotSteerTheTerminal) {
  v1::Report report;
  report.add_summary()->add_lines("\x1b[2J\n\u009b\u200b\u00e9\xff");
  EXPECT_THAT(Summary(report),
              HasSubstr("\\u001b[2J\\u000a\\u009b\\u200b\u00e9\ufffd\n"));
}

}  // namespace
}  // namespace quantd
