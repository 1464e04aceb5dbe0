#include "client/cli/summary.h"

#include <string>

#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"

namespace quantd {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(SummaryTest, ShowsEachPartOfAReport) {
  v1::Report report;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
      R"(verdict { passed: true summary: "Good." }
         outputs { name: "y" sqnr_db: 31.26 cosine: 0.9996 max_abs_error: 0.25 }
         accuracy { labelled_samples: 8 float_top1: 0.75 quantized_top1: 0.625 }
         sizes { float_bytes: 4000000 quantized_bytes: 999000 }
         layers { name: "a" op_type: "Conv" precision: PRECISION_INTEGER
                  own_sqnr_db: 40 }
         layers { name: "b" op_type: "Gemm" precision: PRECISION_INTEGER
                  own_sqnr_db: 33 }
         layers { name: "c" op_type: "Conv" precision: PRECISION_FLOAT
                  reason: "excluded" }
         layers { op_type: "Erf" precision: PRECISION_FLOAT reason: "no kernel" }
         layers { op_type: "Exp" precision: PRECISION_FLOAT reason: "no kernel" }
         samples { calibration: 56 evaluation: 8
                   evaluation_source: EVALUATION_SOURCE_HELD_OUT }
         stages { stage: STAGE_IMPORT seconds: 0.01 }
         stages { stage: STAGE_CALIBRATE seconds: 2 }
         warnings: "Mind the gap.")",
      &report));
  EXPECT_EQ(Summary(report), R"(Passed        Good.
Outputs       y: SQNR 31.3 dB, cosine 0.9996, largest error 0.25
Top-1         75.0% -> 62.5% (-12.5 points) on 8 labelled samples
Size          4.0 MB -> 999.0 kB (25%)
Layers        2 int8, 0 with int8 weights only, 3 float
Float         1 Erf, 1 Exp: no kernel
              c (Conv): excluded
Worst layers  b (Gemm): 33.0 dB on its own
              a (Conv): 40.0 dB on its own
Samples       56 to calibrate, 8 to evaluate (held out)
Time          2.0 s: calibrate 2.0
Warnings      Mind the gap.
)");
}

TEST(SummaryTest, OfManyOutputsShowsTheWorst) {
  v1::Report report;
  for (int index = 0; index < 20; ++index) {
    v1::OutputReport& output = *report.add_outputs();
    output.set_name("out" + std::to_string(index));
    output.set_sqnr_db(50 - index);
  }
  EXPECT_THAT(Summary(report), HasSubstr("Outputs       out19:"));
  EXPECT_THAT(Summary(report), HasSubstr("and 13 more"));
  EXPECT_THAT(Summary(report), Not(HasSubstr("out12")));
}

TEST(SummaryTest, NamesCannotSteerTheTerminal) {
  v1::Report report;
  report.add_outputs()->set_name("\x1b[2J\n\u009b\u200b\u00e9\xff");
  EXPECT_THAT(Summary(report),
              HasSubstr("\\u001b[2J\\u000a\\u009b\\u200b\u00e9\ufffd:"));
}

}  // namespace
}  // namespace quantd
