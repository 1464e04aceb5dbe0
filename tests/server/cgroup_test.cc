#include "server/cgroup.h"

#include <string_view>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tests/scratch_folder.h"

namespace quantd {
namespace {

class CgroupTest : public testing::Test {
 protected:
  void UseVersion2(std::string_view own_group) {
    root_.Write("proc/self/cgroup", absl::StrCat("0::", own_group, "\n"));
    root_.Write("proc/self/mountinfo",
                "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n");
  }

  CgroupLimits Limits() const { return ReadCgroupLimits(root_.path()); }

  const ScratchFolder root_;
};

TEST_F(CgroupTest, NoFilesAndMaxAreNoLimit) {
  EXPECT_EQ(Limits().cores, CgroupLimits().cores);
  UseVersion2("/");
  root_.Write("cg/cpu.max", "max 100000\n");
  root_.Write("cg/memory.max", "max\n");
  EXPECT_EQ(Limits().cores, CgroupLimits().cores);
  EXPECT_EQ(Limits().memory_bytes, CgroupLimits().memory_bytes);
}

TEST_F(CgroupTest, AQuotaIsRoundedUp) {
  UseVersion2("/");
  for (const auto& [text, cores] : {std::pair("1000 100000\n", 1),
                                    {"200000 100000\n", 2},
                                    {"200001 100000\n", 3},
                                    {"200000 50000\n", 4}}) {
    root_.Write("cg/cpu.max", text);
    EXPECT_EQ(Limits().cores, cores) << text;
  }
}

TEST_F(CgroupTest, TheTightestGroupAboveCountsAndASiblingDoesNot) {
  UseVersion2("/pod/app:1");
  root_.Write("cg/pod/cpu.max", "300000 100000\n");
  root_.Write("cg/pod/memory.max", "2000\n");
  root_.Write("cg/pod/app:1/cpu.max", "800000 100000\n");
  root_.Write("cg/pod/app:1/memory.max", "1000\n");
  root_.Write("cg/pod/other/cpu.max", "100000 100000\n");
  EXPECT_EQ(Limits().cores, 3);
  EXPECT_EQ(Limits().memory_bytes, 1000);
}

TEST_F(CgroupTest, Version1ShowsAContainerItsOwnGroupAtTheMount) {
  root_.Write("proc/self/cgroup",
              "5:cpuset:/small\n4:memory:/docker/c\n3:cpu,cpuacct:/docker/c\n");
  root_.Write("proc/self/mountinfo",
              "31 20 0:27 /docker/c /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"
              "32 20 0:28 / /cg/memory ro - cgroup cgroup rw,memory\n");
  root_.Write("cg/cpu/cpu.cfs_period_us", "100000\n");
  root_.Write("cg/cpu/cpu.cfs_quota_us", "-1\n");
  root_.Write("cg/memory/docker/c/memory.limit_in_bytes", "4096\n");
  root_.Write("cg/memory/small/memory.limit_in_bytes", "1\n");
  EXPECT_EQ(Limits().cores, CgroupLimits().cores);
  root_.Write("cg/cpu/cpu.cfs_quota_us", "150000\n");
  EXPECT_EQ(Limits().cores, 2);
  EXPECT_EQ(Limits().memory_bytes, 4096);
}

}  // namespace
}  // namespace quantd
