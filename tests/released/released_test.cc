#include <fstream>
#include <sstream>

#include "absl/status/status.h"
#include "google/protobuf/json/json.h"
#include "gtest/gtest.h"
#include "quantd/v1/report.pb.h"

namespace quantd {
namespace {

using google::protobuf::json::JsonStringToMessage;

TEST(ReleasedTest, TheReportParsesStrictly) {
  std::ostringstream text;
  text << std::ifstream(FIXTURES "/cfd9766/report.json").rdbuf();
  v1::Report report;
  ASSERT_EQ(JsonStringToMessage(text.str(), &report), absl::OkStatus());
  EXPECT_TRUE(report.verdict().passed());
  EXPECT_FALSE(
      JsonStringToMessage("{\"gone\": 1," + text.str().substr(1), &report)
          .ok());
}

}  // namespace
}  // namespace quantd
