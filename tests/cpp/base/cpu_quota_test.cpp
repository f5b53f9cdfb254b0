#include "base/os/cpu_quota.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace rl {
namespace {

namespace fs = std::filesystem;

class CpuQuota : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root); }

  void write(const char* path, const char* text) const {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << "\n";
  }

  fs::path root = fs::temp_directory_path() / ("rushlight-quota-" + std::to_string(getpid()));
};

TEST_F(CpuQuota, IsAbsentWithNoGroups) { EXPECT_EQ(cpu_quota(root), std::nullopt); }

TEST_F(CpuQuota, IsTheLeastOnTheWayDownInVersion2) {
  write("proc/self/mountinfo",
        "1 0 8:1 / / rw - ext4 /dev/sda rw\n30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 none rw");
  write("proc/self/cgroup", "0::/pods/mine");
  write("sys/fs/cgroup/pods/mine/cpu.max", "max 100000");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write("sys/fs/cgroup/pods/cpu.max", "250000 100000");
  EXPECT_EQ(cpu_quota(root), 3);
  write("sys/fs/cgroup/pods/mine/cpu.max", "5000 100000");
  EXPECT_EQ(cpu_quota(root), 1);
}

TEST_F(CpuQuota, IsAtTheTopOfAContainersMountInVersion1) {
  write("proc/self/mountinfo",
        "31 1 0:27 /docker/a /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "32 1 0:28 /docker/a /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct");
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/a");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "400000");
  EXPECT_EQ(cpu_quota(root), 4);
}

}  // namespace
}  // namespace rl
