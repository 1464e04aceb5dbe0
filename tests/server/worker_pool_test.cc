#include "server/worker/worker_pool.h"

#include <sys/types.h>

#include <csignal>
#include <fstream>
#include <memory>
#include <string>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/jobs/job_state.h"
#include "server/jobs/memory_job_queue.h"
#include "server/metrics.h"
#include "server/store/blob_store.h"
#include "server/store/inline_blobs.h"
#include "tests/server/test_support.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

bool IsGone(pid_t pid) { return kill(pid, 0) != 0; }

absl::Status ErrorOf(const v1::Job& job) {
  return {static_cast<StatusCode>(job.error().code()), job.error().message()};
}

// scripted_quantd.cc explains the scripts.
class WorkerPoolTest : public testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<WorkerPool>> Start(
      int workers, const char* executable = SCRIPTED_QUANTD) {
    return WorkerPool::Start({.executable = executable, .workers = workers},
                             folder_.path(), queue_, metrics_);
  }

  JobKey Submit(const std::string& script,
                v1::QuantizeModelRequest request = {}) {
    request.mutable_model()->mutable_onnx()->set_data(script);
    server::Work work;
    *work.mutable_quantize() = std::move(request);
    CHECK_OK(SpillBlobs(store_, tenant_, work));
    return {tenant_, Must(queue_.Submit(tenant_, work.quantize())).job.id()};
  }

  v1::Job Get(const JobKey& key) { return Must(queue_.Get(key)).job; }

  v1::Job AwaitEnd(const JobKey& key) {
    CHECK(Eventually([&] { return IsFinal(Get(key).state()); }));
    return Get(key);
  }

  pid_t AwaitHangingWorker(const JobKey& key) {
    CHECK(Eventually([&] { return Get(key).has_progress(); }));
    return Get(key).progress().done();
  }

  // Runs a job that must succeed, and gives the process that ran it.
  pid_t RunGoodJob() {
    const v1::Job job = AwaitEnd(Submit("model"));
    CHECK_OK(ErrorOf(job));
    return job.result().report().sizes().float_bytes();
  }

  const ScratchFolder folder_;
  const Tenant tenant_ = Tenant::Default();
  BlobStore store_{folder_.path()};
  Metrics metrics_;
  MemoryJobQueue queue_{{}, metrics_};
};

TEST_F(WorkerPoolTest, OneProcessRunsJobAfterJobAndStoresTheResult) {
  const auto pool = Must(Start(1));
  EXPECT_EQ(RunGoodJob(), RunGoodJob());

  v1::QuantizeModelRequest request;
  (*request.add_calibration()->mutable_inputs())["x"]
      .mutable_content()
      ->set_data("+sample");
  const v1::Job job = AwaitEnd(Submit("model", request));
  const BlobKey expected = BlobKey::Of(tenant_, "model+sample");
  EXPECT_EQ(job.result().model().onnx().digest().sha256(), expected.sha256());
  EXPECT_TRUE(store_.Contains(expected));
  EXPECT_EQ(job.result().report().layers(0).name(), R"(conv\xff)");
}

TEST_F(WorkerPoolTest, ATaskMayBeLargerThanTheSocketBuffer) {
  const auto pool = Must(Start(1));
  v1::QuantizeModelRequest request;
  const std::string name(5 << 20, 'n');
  request.mutable_options()->mutable_exclude()->add_values(name);
  const v1::Job job = AwaitEnd(Submit("model", request));
  EXPECT_TRUE(job.result().report().options().exclude().values(0) == name);
}

TEST_F(WorkerPoolTest, ACrashFailsOnlyItsJob) {
  const auto pool = Must(Start(2));
  const auto release = folder_.path() / "release";
  const JobKey bystander = Submit(absl::StrCat("await ", release.string()));
  AwaitHangingWorker(bystander);

  EXPECT_THAT(ErrorOf(AwaitEnd(Submit("crash"))),
              FailsWith(StatusCode::kInternal, HasSubstr("SIGSEGV")));
  EXPECT_THAT(ErrorOf(AwaitEnd(Submit("exit"))),
              FailsWith(StatusCode::kInternal, HasSubstr("status 7")));
  RunGoodJob();
  EXPECT_THAT(metrics_.ToText(), HasSubstr("worker_crashes_total 2\n"));

  std::ofstream(release).close();
  EXPECT_EQ(AwaitEnd(bystander).state(), v1::JOB_STATE_COMPLETED);
}

TEST_F(WorkerPoolTest, AWorkerKilledMidJobFailsIt) {
  const auto pool = Must(Start(1));
  const JobKey key = Submit("hang");
  kill(AwaitHangingWorker(key), SIGKILL);
  EXPECT_THAT(ErrorOf(AwaitEnd(key)),
              FailsWith(StatusCode::kInternal, HasSubstr("SIGKILL")));
}

TEST_F(WorkerPoolTest, AWorkerKilledWhileIdleFailsNoJob) {
  const auto pool = Must(Start(1));
  const pid_t first = RunGoodJob();
  kill(first, SIGKILL);
  EXPECT_NE(RunGoodJob(), first);
}

TEST_F(WorkerPoolTest, AnExceptionFailsTheJobAndKeepsTheProcess) {
  const auto pool = Must(Start(1));
  const pid_t worker = RunGoodJob();
  EXPECT_THAT(ErrorOf(AwaitEnd(Submit("throw"))),
              FailsWith(StatusCode::kInternal, HasSubstr("scripted")));
  EXPECT_THAT(
      ErrorOf(AwaitEnd(Submit("bad_alloc"))),
      FailsWith(StatusCode::kResourceExhausted, HasSubstr("out of memory")));
  EXPECT_EQ(RunGoodJob(), worker);
}

TEST_F(WorkerPoolTest, CancellingKillsTheProcessAndTheNextJobRuns) {
  const auto pool = Must(Start(1));
  const JobKey key = Submit("hang");
  const pid_t worker = AwaitHangingWorker(key);
  EXPECT_THAT(metrics_.ToText(), HasSubstr("quantd_busy_workers 1\n"));
  Must(queue_.Cancel(key, absl::CancelledError()));
  EXPECT_NE(RunGoodJob(), worker);
  EXPECT_TRUE(IsGone(worker));
  EXPECT_THAT(metrics_.ToText(), HasSubstr("quantd_busy_workers 0\n"));
  EXPECT_THAT(metrics_.ToText(), HasSubstr("worker_crashes_total 0\n"));
}

TEST_F(WorkerPoolTest, CancellingFreesAWorkerThatNeverReadsItsTask) {
  const auto pool = Must(Start(1));
  const pid_t frozen = RunGoodJob();
  kill(frozen, SIGSTOP);
  v1::QuantizeModelRequest request;
  request.mutable_model()->set_name(std::string(5 << 20, 'n'));
  const JobKey key = Submit("model", request);
  ASSERT_TRUE(Eventually([&] { return Get(key).has_start_time(); }));
  Must(queue_.Cancel(key, absl::CancelledError()));
  EXPECT_NE(RunGoodJob(), frozen);
}

TEST_F(WorkerPoolTest, DestroyingThePoolKillsItsWorkers) {
  auto pool = Must(Start(2));
  const pid_t busy = AwaitHangingWorker(Submit("hang"));
  const pid_t idle = RunGoodJob();
  pool.reset();
  EXPECT_TRUE(IsGone(busy));
  EXPECT_TRUE(IsGone(idle));
}

TEST_F(WorkerPoolTest, AMissingExecutableFailsTheStart) {
  EXPECT_THAT(Start(1, (folder_.path() / "missing").c_str()),
              FailsWith(StatusCode::kInternal, HasSubstr("cannot start")));
}

TEST_F(WorkerPoolTest, AWorkerThatNeverStartsFailsTheJob) {
  const auto pool = Must(Start(1, "/bin/false"));
  EXPECT_THAT(ErrorOf(AwaitEnd(Submit("model"))),
              FailsWith(StatusCode::kInternal, HasSubstr("status 1")));
}

}  // namespace
}  // namespace quantd
