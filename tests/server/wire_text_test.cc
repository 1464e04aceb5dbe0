#include "server/wire_text.h"

#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "quantd/v1/report.pb.h"

namespace quantd {
namespace {

TEST(WireTextTest, EscapesOnlyInvalidBytes) {
  EXPECT_EQ(EscapeInvalidUtf8("größe €"), "größe €");
  EXPECT_EQ(EscapeInvalidUtf8("a\xffz\xe2\x82"), R"(a\xffz\xe2\x82)");
}

TEST(WireTextTest, EscapesEveryStringOfAMessage) {
  v1::Report report;
  report.mutable_verdict()->set_summary("\xff");
  report.add_layers()->add_fused_nodes("\xfe");
  EscapeInvalidUtf8(report);
  EXPECT_EQ(report.verdict().summary(), R"(\xff)");
  EXPECT_EQ(report.layers(0).fused_nodes(0), R"(\xfe)");
  EXPECT_FALSE(report.has_accuracy());
}

TEST(WireTextTest, ALongMessageKeepsItsEndsAndWholeCharacters) {
  for (const std::string end : {"a", "ab", "abc"}) {
    std::string message = end;
    for (int i = 0; i < 5000; ++i) message += "€";
    const std::string fitted = FitStatusMessage(message + end);
    EXPECT_LT(fitted.size() * 3, 8192);
    EXPECT_THAT(fitted, testing::StartsWith(end + "€"));
    EXPECT_THAT(fitted, testing::HasSubstr("€ [...] €"));
    EXPECT_THAT(fitted, testing::EndsWith("€" + end));
    EXPECT_EQ(FitStatusMessage(fitted), fitted);
  }
}

}  // namespace
}  // namespace quantd
