#include "engine/metrics/metric.h"

#include "gmock/gmock.h"
#include "tests/engine/support.h"

namespace quantd {
namespace {

using ::testing::HasSubstr;

Criteria TwoClasses() {
  return {.outputs = {"y"}, .class_axes = {{-1}}, .is_final = true};
}

// A sample whose float scores are (3, 4).
void Add(Scores& scores, float first, float second) {
  scores.Add({{{Tensor::Of<float>({1, 2}, {3, 4})}},
              {{Tensor::Of<float>({1, 2}, {first, second})}}});
}

TEST(ScoresTest, MergedHalvesGiveTheFiguresOfTheWhole) {
  const Criteria criteria = TwoClasses();
  Scores first(criteria);
  Scores second(criteria);
  Add(first, 3, 4);
  Add(second, 4, 2);
  first.Merge(second);
  v1::Report report;
  ASSERT_EQ(first.Conclude(report), absl::OkStatus());
  EXPECT_DOUBLE_EQ(report.outputs(0).sqnr_db(), 10);  // A signal of 50 to 5.
  EXPECT_EQ(report.outputs(0).top1_agreement(), 0.5);
  EXPECT_EQ(report.tolerance().tensors(), 2);
  EXPECT_EQ(report.tolerance().passed_tensors(), 1);
  EXPECT_TRUE(report.verdict().passed());
}

TEST(ScoresTest, OneMissedRequirementFailsTheVerdictAndSteersTheSearch) {
  for (const double max_drop : {49.0, 50.0}) {
    Criteria criteria = TwoClasses();
    criteria.options.set_min_sqnr(5);
    criteria.options.set_max_drop(max_drop);
    Scores scores(criteria);
    Add(scores, 3, 4);
    Add(scores, 4, 2);
    v1::Report report;
    ASSERT_EQ(scores.Conclude(report), absl::OkStatus());
    EXPECT_THAT(report.verdict().summary(), HasSubstr("meets the required 5"));
    EXPECT_EQ(report.verdict().passed(), max_drop == 50);
    EXPECT_EQ(scores.ShortfallDb(2).value() == 0, max_drop == 50);
  }
}

}  // namespace
}  // namespace quantd
