#include "core/process.h"

#include <fstream>

#include "support.h"

namespace batchtree::test {
namespace {

TEST(Cgroups, GiveTheTightestQuotaOfAGroupAndItsAncestors) {
  const std::filesystem::path root =
      std::filesystem::path(::testing::TempDir()) / std::to_string(fresh_seed());
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  };
  write("second", "0::/pod/job\n");
  write("pod/job/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_cores(root / "second", root), std::nullopt);
  write("pod/cpu.max", "250000 100000\n");
  write("cpu.max", "800000 100000\n");
  EXPECT_EQ(cgroup_cores(root / "second", root), 3);

  write("first", "5:cpuset:/pod\n4:cpu,cpuacct:/job\n");
  write("cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  write("cpu,cpuacct/job/cpu.cfs_quota_us", "50000\n");
  write("cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cgroup_cores(root / "first", root), 1);
  EXPECT_EQ(cgroup_cores(root / "absent", root), std::nullopt);
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace batchtree::test
