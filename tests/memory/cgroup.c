/* The memory that cgroups leave to a process, read from made-up /proc and /sys folders. */
#include "memory/host/host.h"

#include "tests/support/support.h"

static void memory_high_counts_at_any_level(void **state) {
  write_text("proc/meminfo", "MemAvailable: 8000 kB\n");
  write_text("proc/self/cgroup", "0::/user/job:7/step\n");
  write_text("sys/fs/cgroup/user/job:7/step/memory.max", "max\n");
  write_text("sys/fs/cgroup/user/job:7/step/memory.high", "max\n");
  assert_int_equal(host_available_bytes("."), 8000 * KIB);

  write_text("sys/fs/cgroup/user/job:7/step/memory.high", "6000000\n");
  write_text("sys/fs/cgroup/user/job:7/step/memory.current", "1000000\n");
  assert_int_equal(host_available_bytes("."), 5000000);

  write_text("sys/fs/cgroup/user/memory.max", "7000000\n");
  write_text("sys/fs/cgroup/user/memory.high", "5000000\n");
  write_text("sys/fs/cgroup/user/memory.current", "2000000\n");
  write_text("sys/fs/cgroup/user/memory.stat", "inactive_file 300000\n");
  assert_int_equal(host_available_bytes("."), 3300000);

  write_text("sys/fs/cgroup/user/memory.max", "4000000\n");
  assert_int_equal(host_available_bytes("."), 2300000);

  write_text("sys/fs/cgroup/user/memory.high", "1000000\n"); /* the group is above it already */
  assert_int_equal(host_available_bytes("."), 0);
}

static void version_1_counts_limits_that_a_container_cannot_see(void **state) {
  write_text("proc/meminfo", "MemAvailable: 8000 kB\n");
  write_text("proc/self/cgroup", "5:name=memory:/other\n4:memory,hugetlb:/pod/box\n0::/\n");
  write_text("sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1\n");
  write_text("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  write_text("sys/fs/cgroup/memory/memory.soft_limit_in_bytes", "1\n");
  write_text("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000000\n");
  assert_int_equal(host_available_bytes("."), 8000 * KIB);

  write_text("sys/fs/cgroup/memory/memory.stat", "hierarchical_memory_limit 3000000\n");
  assert_int_equal(host_available_bytes("."), 2000000);
}

RUN_TESTS(TEST(memory_high_counts_at_any_level),
          TEST(version_1_counts_limits_that_a_container_cannot_see))
