#include "engine/metrics/metric.h"

#include <cstddef>
#include <limits>

#include "engine/metrics/scores.h"
#include "gmock/gmock.h"
#include "tests/engine/support.h"

namespace quantd {
namespace {

using ::testing::HasSubstr;

Criteria TwoClasses() {
  return {.outputs = {{.name = "y", .class_axis = {-1}}}, .is_final = true};
}

// A sample whose float scores are (3, 4).
void Add(Scores& scores, size_t index, float first, float second) {
  scores.Add({.expected = {{Tensor::Of<float>({1, 2}, {3, 4})}},
              .actual = {{Tensor::Of<float>({1, 2}, {first, second})}},
              .index = index});
}

TEST(ScoresTest, MergedHalvesGiveTheFiguresOfTheWhole) {
  const Criteria criteria = TwoClasses();
  Scores first(criteria);
  Scores second(criteria);
  Add(first, 0, 3, 4);
  Add(second, 1, 4, 2);
  first.Merge(second);
  v1::Report report;
  ASSERT_EQ(first.Conclude({}, report), absl::OkStatus());
  EXPECT_DOUBLE_EQ(report.outputs(0).sqnr_db(), 10);  // A signal of 50 to 5.
  EXPECT_EQ(report.outputs(0).top1_agreement(), 0.5);
  EXPECT_EQ(report.tolerance().tensors(), 2);
  EXPECT_EQ(report.tolerance().passed_tensors(), 1);
  EXPECT_TRUE(report.verdict().passed());
}

TEST(ScoresTest, OneMissedRequirementFailsTheVerdictAndSteersTheSearch) {
  for (const double max_drop : {49.0, 50.0}) {
    Criteria criteria = TwoClasses();
    criteria.requirements = {{"sqnr_db", true, 5}};
    criteria.options.set_max_drop(max_drop);
    Scores scores(criteria);
    Add(scores, 0, 3, 4);
    Add(scores, 1, 4, 2);
    v1::Report report;
    ASSERT_EQ(scores.Conclude({}, report), absl::OkStatus());
    EXPECT_THAT(report.verdict().summary(), HasSubstr("meets the required 5"));
    EXPECT_EQ(report.verdict().passed(), max_drop == 50);
    EXPECT_EQ(scores.ShortfallDb(2, /*with_defaults=*/true).value() > 0,
              max_drop == 49);
  }
}

TEST(ScoresTest, ScoresOfAnotherRankAreWhollyWrong) {
  Criteria criteria = TwoClasses();
  criteria.task = {.kind = v1::TASK_CLASSIFICATION,
                   .outputs = {{.place = 0, .axis = 1}}};
  criteria.requirements = {{"kl", false, 1}};
  Scores scores(criteria);
  scores.Add({.expected = {{Tensor::Of<float>({1, 2}, {3, 4})}},
              .actual = {{Tensor::Of<float>({2}, {3, 4})}}});
  v1::Report report;
  ASSERT_EQ(scores.Conclude({}, report), absl::OkStatus());
  EXPECT_FALSE(report.verdict().passed());
  EXPECT_EQ(report.outputs(0).top1_agreement(), 0);
}

TEST(IntervalTest, TheJackknifeOfAMeanIsStudentsInterval) {
  Tally tally;
  for (size_t i = 0; i < 10; ++i) tally.Add(i, {static_cast<double>(i), 1});
  const Estimate mean = tally.Ratio(0, 1, {-100, 100});
  // From scipy.stats.t.interval.
  EXPECT_NEAR(mean.interval(1).low, 2.3341, 1e-3);
  EXPECT_NEAR(mean.interval(1).high, 6.6659, 1e-3);
  EXPECT_EQ(TimesToSettle(mean, 7), 1);
  EXPECT_NEAR(mean.interval(TimesToSettle(mean, 5)).high, 5, 1e-6);
  EXPECT_EQ(TimesToSettle(mean, 4.5), std::numeric_limits<double>::infinity());
}

TEST(IntervalTest, OneSampleSettlesNothingButAFewMay) {
  Tally tally;
  tally.Add(0, {30, 1});
  EXPECT_NEAR(TimesToSettle(tally.Ratio(0, 1, {-100, 100}), 10), 8, 1e-6);
}

TEST(RequirementTest, ReadsSizesInEachUnit) {
  EXPECT_EQ(ParseMaxSize("83000000", 1000).value(), 83'000'000);
  EXPECT_EQ(ParseMaxSize("83MB", 1000).value(), 83'000'000);
  EXPECT_EQ(ParseMaxSize("1.5 KiB", 1000).value(), 1536);
  EXPECT_EQ(ParseMaxSize("20%", 1000).value(), 200);
  for (const char* text : {"", "%", "0", "0.2", "-5MB", "3 apples", "nan"}) {
    EXPECT_FALSE(ParseMaxSize(text, 1000).ok()) << text;
  }
}

}  // namespace
}  // namespace quantd
