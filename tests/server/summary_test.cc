#include "server/summary.h"

#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"

namespace quantd {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

std::string Summary(v1::Report report) {
  AddSummary(report);
  std::string text = "\n";
  for (const v1::SummaryRow& row : report.summary()) {
    std::string heading = row.heading();
    for (const std::string& line : row.lines()) {
      absl::StrAppendFormat(&text, "%-14s%s\n", std::exchange(heading, ""),
                            line);
    }
  }
  return text;
}

TEST(SummaryTest, ShowsEachPartOfAReport) {
  v1::Report report;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
      R"(outputs { name: "y" sqnr_db: 31.26 cosine: 0.9996 max_abs_error: 0.25 }
         accuracy { labelled_samples: 8 float_top1: 0.75 quantized_top1: 0.625 }
         sizes { float_bytes: 4000000 quantized_bytes: 999000 }
         layers { name: "a" op_type: "Conv" precision: PRECISION_INTEGER
                  own_sqnr_db: 40 input_bits: 8 weight_bits: 8 }
         layers { name: "b" op_type: "Gemm" precision: PRECISION_INTEGER
                  own_sqnr_db: 33 input_bits: 8 weight_bits: 4 }
         layers { name: "c" op_type: "Conv" precision: PRECISION_FLOAT
                  reason: "excluded" }
         layers { op_type: "Erf" precision: PRECISION_FLOAT reason: "no kernel" }
         layers { op_type: "Exp" precision: PRECISION_FLOAT reason: "no kernel" }
         samples { calibration: 56 evaluation: 8
                   evaluation_source: EVALUATION_SOURCE_HELD_OUT }
         stages { stage: STAGE_IMPORT seconds: 0.01 }
         stages { stage: STAGE_CALIBRATE seconds: 2 })",
      &report));
  EXPECT_EQ(Summary(report), R"(
Outputs       y: SQNR 31.3 dB, cosine 0.9996, largest error 0.25
Top-1         75.0% -> 62.5% (-12.5 points) on 8 labelled samples
Size          4.0 MB -> 999.0 kB (25%)
Layers        1 int8, 1 int8 with 4-bit weights, 3 float
Float         1 Erf, 1 Exp: no kernel
              c (Conv): excluded
Worst layers  b (Gemm): 33.0 dB on its own
              a (Conv): 40.0 dB on its own
Samples       56 to calibrate, 8 to evaluate (held out)
Time          2.0 s: calibrate 2.0
)");
}

TEST(SummaryTest, SaysWhatIsWrong) {
  v1::Report report;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
      R"(tolerance { atol: 0.01 rtol: 0.5 tensors: 8 passed_tensors: 6 }
         options { rtol: 0.5 }
         latency { float_ms: 2 quantized_ms: 3 }
         environment { cpu_name: "Some CPU" }
         layers { name: "a" op_type: "Conv" precision: PRECISION_INTEGER
                  input_bits: 16 runtime_fused: false own_sqnr_db: 4
                  clipped_share: 0.25 sqnr_db_if_alone: 3 sqnr_db_if_float: 30 }
         layers { name: "b" op_type: "Add" precision: PRECISION_INTEGER
                  input_bits: 16 runtime_fused: true }
         samples { evaluation: 5 evaluation_source: EVALUATION_SOURCE_RANDOM }
         exact_evaluation: "This CPU would saturate.")",
      &report));
  EXPECT_EQ(Summary(report), R"(
Tolerance     6 of 8 output tensors within atol 0.01 and rtol 0.5
Latency       2 ms -> 3 ms (1.50x SLOWER) on one thread of Some CPU
Layers        2 int16
Not fused     ONNX Runtime computes 1 of the integer layers in float:
              a (Conv)
Worst layers  a (Conv): 4.0 dB on its own, 25.0% clipped
Sensitivity   a (Conv): the output has 3.0 dB if only it is quantized, 30.0 dB if only it is not
Samples       5 to evaluate (random: they show that the model runs, not how well)
              This CPU would saturate.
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

v1::Report Parsed(const std::string& text) {
  v1::Report report;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &report));
  return report;
}

TEST(SummaryTest, ShowsOnlyWhatMeansSomethingForTheTask) {
  EXPECT_EQ(Summary(Parsed(R"(
      task: "detection" task_reason: "'y' has boxes"
      metrics { name: "box_map" output: "y" value: 0.9123 low: 0.85 high: 0.9961
                requirements: "box_map>=0.8" }
      metrics { name: "sqnr_db" output: "y" part: "4:84 of axis 1"
                value: 21 low: 20 high: 22 }
      metrics { name: "sqnr_db" output: "cache" part: "0:2 of axis 0" value: 3 }
      metrics { name: "size_ratio" value: 0.25 low: 0.25 high: 0.25 }
      outputs { name: "y" sqnr_db: 21 cosine: 1 top1_agreement: 0.5 }
      outputs { name: "cache" sqnr_db: 3 is_state: true }
      tolerance { tensors: 16 }
      layers { name: "a" op_type: "Conv" precision: PRECISION_INTEGER
               own_sqnr_db: 12 error_share: 0.25 }
      layers { name: "b" op_type: "Conv" precision: PRECISION_INTEGER
               own_sqnr_db: 40 error_share: 0.75 }
      layers { name: "c" op_type: "Add" precision: PRECISION_INTEGER
               own_sqnr_db: 5 error_share: 0 })")),
            R"(
Task          detection: 'y' has boxes
Metrics       box_map of y: 0.912 (95% interval 0.85 to 0.9961), required >=0.8
                how well the detections match the original's; 1 is best
              sqnr_db of y [4:84 of axis 1]: 21.0 (95% interval 20.0 to 22.0)
                signal-to-quantization-noise ratio; 6 dB more halves the error
Outputs       y: SQNR 21.0 dB, cosine 1.0000, largest error 0
              cache: state for the next run, not judged
Layers        3 integer
Worst layers  b (Conv): 75.0% of the error at the outputs, 40.0 dB on its own
              a (Conv): 25.0% of the error at the outputs, 12.0 dB on its own
Samples       0 to evaluate
)");
}

TEST(SummaryTest, ShowsAgreementAndToleranceIfAskedForOrOld) {
  const std::string figures =
      R"(outputs { top1_agreement: 0.5 } tolerance { tensors: 4 })";
  for (const char* row : {"top-1 agreement 50.0%", "0 of 4 output tensors"}) {
    EXPECT_THAT(Summary(Parsed(figures)), HasSubstr(row));
    EXPECT_THAT(Summary(Parsed(figures + "task: 'tensor'")),
                Not(HasSubstr(row)));
    EXPECT_THAT(
        Summary(
            Parsed(figures + "task: 'tensor' options { max_drop: 1 atol: 1 }")),
        HasSubstr(row));
  }
}

TEST(SummaryTest, OfOneMetricOnManyOutputsShowsTheWorst) {
  v1::Report report;
  for (int index = 0; index < 20; ++index) {
    v1::MetricReport& metric = *report.add_metrics();
    metric.set_name("kl");
    metric.set_value(index);
  }
  EXPECT_THAT(Summary(report), HasSubstr("Metrics       kl: 19\n"));
  EXPECT_THAT(Summary(report), HasSubstr("and 17 more"));
}

TEST(SummaryTest, GivesAnOldReportItsHeading) {
  const auto heading = [](const std::string& text) {
    v1::Report report = Parsed(text);
    AddSummary(report);
    return report.verdict().heading();
  };
  const std::string random =
      "samples { evaluation_source: EVALUATION_SOURCE_RANDOM }";
  EXPECT_EQ(heading("verdict { passed: true }"), "Passed");
  EXPECT_EQ(heading(random), "FAILED");
  EXPECT_EQ(heading(random + "verdict { passed: true }"), "Unverified");
  EXPECT_EQ(heading(random + "verdict { passed: true heading: 'Passed' }"),
            "Passed");
}

}  // namespace
}  // namespace quantd
