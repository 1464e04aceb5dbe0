#include "server/jobs/job_queue.h"

#include <set>
#include <string>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/jobs/identity.h"
#include "server/jobs/job_state.h"
#include "server/jobs/memory_job_queue.h"
#include "server/metrics.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

TEST(JobStateTest, AllowsExactlyTheseMoves) {
  const std::set<std::pair<int, int>> allowed = {
      {v1::JOB_STATE_QUEUED, v1::JOB_STATE_RUNNING},
      {v1::JOB_STATE_QUEUED, v1::JOB_STATE_CANCELLED},
      {v1::JOB_STATE_RUNNING, v1::JOB_STATE_COMPLETED},
      {v1::JOB_STATE_RUNNING, v1::JOB_STATE_FAILED},
      {v1::JOB_STATE_RUNNING, v1::JOB_STATE_CANCELLED}};
  for (int from = v1::JobState_MIN; from <= v1::JobState_MAX; ++from) {
    for (int to = v1::JobState_MIN; to <= v1::JobState_MAX; ++to) {
      EXPECT_EQ(CanMove(static_cast<v1::JobState>(from),
                        static_cast<v1::JobState>(to)),
                allowed.contains({from, to}))
          << from << " to " << to;
    }
  }
}

TEST(FingerprintTest, IgnoresTheOrderOfMapsAndTheInlineLimit) {
  v1::QuantizeModelRequest forward;
  v1::QuantizeModelRequest backward;
  for (int i = 0; i < 50; ++i) {
    (*forward.mutable_model()->mutable_external_data())[absl::StrCat(i)];
    (*backward.mutable_model()->mutable_external_data())[absl::StrCat(49 - i)];
  }
  backward.set_max_inline_bytes(1);
  EXPECT_EQ(Fingerprint(forward), Fingerprint(backward));
  backward.mutable_options()->set_min_sqnr(1);
  EXPECT_NE(Fingerprint(forward), Fingerprint(backward));
}

v1::QuantizeModelRequest Request(const std::string& request_id = "",
                                 const std::string& model_name = "") {
  v1::QuantizeModelRequest request;
  request.set_request_id(request_id);
  request.mutable_model()->set_name(model_name);
  return request;
}

class JobQueueTest : public testing::Test {
 protected:
  JobKey Submit(const v1::QuantizeModelRequest& request = Request()) {
    return {tenant_, Must(queue_.Submit(tenant_, request)).job.id()};
  }
  v1::Job Get(const JobKey& key) { return Must(queue_.Get(key)).job; }
  JobKey RunToEnd(const absl::StatusOr<v1::QuantizeModelResponse>& result,
                  const std::string& request_id = "") {
    JobKey key = Submit(Request(request_id));
    queue_.Finish(queue_.Take()->key, result);
    return key;
  }

  const Tenant tenant_ = Tenant::Default();
  const v1::QuantizeModelResponse result_;
  Metrics metrics_;
  MemoryJobQueue queue_{
      {.max_queued_jobs = 2, .max_ended_jobs = 3, .max_ended_bytes = 50'000},
      metrics_};
};

TEST_F(JobQueueTest, AJobGoesFromQueuedToCompleted) {
  const JobKey key = Submit(Request("", "model"));
  EXPECT_EQ(Get(key).state(), v1::JOB_STATE_QUEUED);
  EXPECT_TRUE(Get(key).has_create_time());
  EXPECT_FALSE(Get(key).has_start_time());

  EXPECT_EQ(queue_.Take()->request.model().name(), "model");
  EXPECT_EQ(Get(key).state(), v1::JOB_STATE_RUNNING);
  EXPECT_TRUE(Get(key).has_start_time());

  queue_.Finish(key, result_);
  EXPECT_EQ(Get(key).state(), v1::JOB_STATE_COMPLETED);
  EXPECT_EQ(Get(key).result().job_id(), key.id);
  EXPECT_TRUE(Get(key).has_end_time());
}

TEST_F(JobQueueTest, RunsInOrderAndCountsOnlyWaitingJobsAgainstTheLimit) {
  const JobKey first = Submit();
  const JobKey second = Submit();
  EXPECT_THAT(metrics_.ToText(), HasSubstr("quantd_queue_depth 2\n"));
  EXPECT_THAT(queue_.Submit(tenant_, Request()),
              FailsWith(StatusCode::kResourceExhausted, HasSubstr("full")));
  EXPECT_EQ(queue_.Take()->key, first);
  const JobKey third = Submit();
  EXPECT_EQ(queue_.Take()->key, second);
  EXPECT_EQ(queue_.Take()->key, third);
  EXPECT_THAT(metrics_.ToText(), HasSubstr("quantd_queue_depth 0\n"));
  EXPECT_THAT(metrics_.ToText(), HasSubstr("queue_wait_seconds_count 3\n"));
}

TEST_F(JobQueueTest, ARepeatedRequestIdGivesTheFirstJobEvenWhenFull) {
  const JobKey key = Submit(Request("id"));
  Submit();
  EXPECT_EQ(Submit(Request("id")), key);
  EXPECT_THAT(queue_.Submit(tenant_, Request("id", "another model")),
              FailsWith(StatusCode::kAlreadyExists, HasSubstr(key.id)));
}

TEST_F(JobQueueTest, TenantsShareNeitherJobsNorRequestIds) {
  const JobKey key = Submit(Request("id"));
  const Tenant other = Must(Tenant::Named("other"));
  EXPECT_EQ(queue_.Get({other, key.id}).status().code(), StatusCode::kNotFound);
  EXPECT_NE(Must(queue_.Submit(other, Request("id"))).job.id(), key.id);
}

TEST_F(JobQueueTest, ACancelledJobIsNeverTaken) {
  const JobKey cancelled = Submit();
  const JobKey next = Submit();
  EXPECT_EQ(Must(queue_.Cancel(cancelled, absl::CancelledError())).job.state(),
            v1::JOB_STATE_CANCELLED);
  EXPECT_THAT(metrics_.ToText(), HasSubstr("quantd_queue_depth 1\n"));
  EXPECT_EQ(queue_.Take()->key, next);
}

TEST_F(JobQueueTest, CancellingStopsTheHeartbeatAndWinsOverALateResult) {
  const JobKey key = Submit();
  queue_.Take();
  EXPECT_TRUE(queue_.Heartbeat(key, {}));
  Must(queue_.Cancel(key, absl::DeadlineExceededError("too late")));
  EXPECT_FALSE(queue_.Heartbeat(key, {}));
  queue_.Finish(key, result_);
  EXPECT_EQ(Get(key).state(), v1::JOB_STATE_CANCELLED);
  EXPECT_EQ(Get(key).error().message(), "too late");
  EXPECT_FALSE(Get(key).has_result());
}

TEST_F(JobQueueTest, CancellingLeavesAnEndedJobAlone) {
  const JobKey key = RunToEnd(result_);
  EXPECT_EQ(Must(queue_.Cancel(key, absl::CancelledError())).job.state(),
            v1::JOB_STATE_COMPLETED);
}

TEST_F(JobQueueTest, OnlyNewProgressWakesAWaiter) {
  const JobKey key = Submit();
  queue_.Take();
  const auto seen = Must(queue_.Get(key)).revision;
  queue_.Heartbeat(key, {});
  EXPECT_EQ(Must(queue_.AwaitChange(key, seen, absl::ZeroDuration())).revision,
            seen);

  v1::Progress progress;
  progress.set_done(3);
  const std::jthread worker([&] { queue_.Heartbeat(key, progress); });
  const JobSnapshot changed =
      Must(queue_.AwaitChange(key, seen, absl::InfiniteDuration()));
  EXPECT_EQ(changed.job.progress().done(), 3);
}

TEST_F(JobQueueTest, ForgetsTheOldestEndedJobWithItsRequestId) {
  const JobKey oldest = RunToEnd(result_, "id");
  const JobKey kept = RunToEnd(result_);
  RunToEnd(result_);
  RunToEnd(result_);
  EXPECT_EQ(queue_.Get(oldest).status().code(), StatusCode::kNotFound);
  EXPECT_TRUE(queue_.Get(kept).ok());
  EXPECT_NE(Submit(Request("id")), oldest);
}

TEST_F(JobQueueTest, ALargeReportPushesOutOthersButStays) {
  const JobKey small = RunToEnd(result_);
  v1::QuantizeModelResponse large;
  large.mutable_report()->add_warnings(std::string(60'000, 'w'));
  EXPECT_TRUE(queue_.Get(RunToEnd(large)).ok());
  EXPECT_FALSE(queue_.Get(small).ok());
}

TEST_F(JobQueueTest, ClosingEndsEveryJobAndWait) {
  const JobKey running = Submit();
  queue_.Take();
  const JobKey waiting = Submit();
  queue_.Close();
  EXPECT_FALSE(queue_.Heartbeat(running, {}));
  EXPECT_EQ(Get(waiting).error().code(),
            static_cast<int>(StatusCode::kUnavailable));
  EXPECT_FALSE(queue_.Take().has_value());
  EXPECT_EQ(queue_.Submit(tenant_, Request()).status().code(),
            StatusCode::kUnavailable);
}

TEST_F(JobQueueTest, CountsEachOutcomeOnceFromZero) {
  const auto expect_each_outcome = [&](int count) {
    for (const char* outcome : {"succeeded", "requirement_missed", "invalid",
                                "failed", "cancelled"}) {
      EXPECT_THAT(metrics_.ToText(),
                  HasSubstr(absl::StrCat("quantd_jobs_total{outcome=\"",
                                         outcome, "\"} ", count, "\n")));
    }
  };
  expect_each_outcome(0);
  v1::QuantizeModelResponse with_model;
  with_model.mutable_model();
  RunToEnd(with_model);
  RunToEnd(result_);
  RunToEnd(absl::InvalidArgumentError(""));
  RunToEnd(absl::InternalError(""));
  const JobKey cancelled = Submit();
  Must(queue_.Cancel(cancelled, absl::CancelledError()));
  Must(queue_.Cancel(cancelled, absl::CancelledError()));
  expect_each_outcome(1);
}

}  // namespace
}  // namespace quantd
