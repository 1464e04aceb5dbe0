#include <string>

#include "gtest/gtest.h"
#include "server/jobs/job_record.h"
#include "server/store/blob_key.h"

namespace quantd {
namespace {

class RecordTest : public testing::Test {
 protected:
  RecordTest() {
    record_.set_tenant(key_.tenant.name());
    record_.set_incarnation(std::string(32, 'b'));
    *record_.mutable_work() = BlobKey::Of(key_.tenant, "work").ToDigest();
    *record_.mutable_outcome() = BlobKey::Of(key_.tenant, "out").ToDigest();
    v1::Job& job = *record_.mutable_job();
    job.set_id(key_.id);
    job.set_state(v1::JOB_STATE_COMPLETED);
    *job.mutable_create_time() = TimestampNow();
    *job.mutable_end_time() = TimestampNow();
  }

  bool ParsesAfter(void (*change)(JobRecord&)) const {
    JobRecord changed = record_;
    change(changed);
    return ParseRecord(key_, changed.SerializeAsString()).ok();
  }

  const JobKey key_ = {Tenant::Default(), std::string(32, 'a')};
  JobRecord record_;
};

TEST_F(RecordTest, RefusesARecordThatIsCutShortAnywhere) {
  const std::string bytes = record_.SerializeAsString();
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(ParseRecord(key_, bytes.substr(0, size)).ok()) << size;
  }
  EXPECT_TRUE(ParseRecord(key_, bytes).ok());
  // With a field of a later release.
  EXPECT_TRUE(ParseRecord(key_, bytes + "\xb8\x3e\x01").ok());
}

TEST_F(RecordTest, RefusesWhatParsesButCannotBeTrue) {
  EXPECT_FALSE(ParsesAfter([](JobRecord& r) { r.set_tenant("other"); }));
  EXPECT_FALSE(ParsesAfter(
      [](JobRecord& r) { r.mutable_job()->set_id(std::string(32, 'c')); }));
  EXPECT_FALSE(ParsesAfter([](JobRecord& r) { r.add_outputs(); }));
  EXPECT_FALSE(
      ParsesAfter([](JobRecord& r) { r.mutable_job()->clear_state(); }));
  EXPECT_FALSE(ParsesAfter(
      [](JobRecord& r) { r.mutable_job()->set_state(v1::JOB_STATE_FAILED); }));
  EXPECT_FALSE(ParsesAfter([](JobRecord& r) {
    r.mutable_job()->mutable_end_time()->set_seconds(-1);
  }));
  EXPECT_TRUE(ParsesAfter([](JobRecord& r) { r.set_crashes(2); }));
}

TEST_F(RecordTest, ANewStepIsProgress) {
  JobRecord record;
  record.mutable_job()->set_state(v1::JOB_STATE_RUNNING);
  v1::Progress progress;
  progress.set_step("fit weights");
  EXPECT_TRUE(SetProgress(record, progress));
  EXPECT_FALSE(SetProgress(record, progress));
  EXPECT_EQ(record.job().progress().step(), "fit weights");
}

}  // namespace
}  // namespace quantd
