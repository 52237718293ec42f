#include <rapidcheck.h>
#include <sched.h>

#include <map>
#include <utility>

#include "os/host.h"
#include "os/thread_pool.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel {
namespace {

/// Counts visits in plain memory, so that ThreadSanitizer also checks the ordering between phases.
struct Counter final : ThreadPool::Work {
  std::vector<std::vector<int>> visits;
  std::atomic<bool> too_early = false;

  void run(std::size_t phase, std::int64_t begin, std::int64_t end, int /*worker*/) noexcept override {
    for (std::size_t earlier = 0; earlier < phase; ++earlier) {
      for (const int count : visits[earlier]) too_early = too_early || count != 1;
    }
    for (std::int64_t unit = begin; unit < end; ++unit) ++visits[phase][static_cast<std::size_t>(unit)];
    std::this_thread::yield();
  }
};

TEST(ThreadPool, RunsEachUnitOnceAndPhasesInOrder) {
  for (const int threads : {1, 2, 7}) {
    const std::unique_ptr<ThreadPool> pool = test::must(ThreadPool::create(threads));
    EXPECT_TRUE(rc::check([&] {
      const auto sizes = *rc::gen::resize(
          6, rc::gen::container<std::vector<int>>(rc::gen::resize(100, rc::gen::inRange(0, 30))));
      std::vector<ThreadPool::Phase> phases(sizes.size());
      Counter counter;
      for (std::size_t i = 0; i < sizes.size(); ++i) {
        phases[i].units = sizes[i];
        counter.visits.emplace_back(sizes[i]);
      }
      pool->run(phases, counter);
      RC_ASSERT(!counter.too_early.load());
      for (const std::vector<int>& visits : counter.visits)
        RC_ASSERT(visits == std::vector<int>(visits.size(), 1));
    }));
  }
}

TEST(ThreadPool, CoversMoreUnitsThanAShareCanCount) {
  const std::unique_ptr<ThreadPool> pool = test::must(ThreadPool::create(3));
  for (const std::int64_t units : {3 * 65535LL, 3 * 65535LL + 1, (1LL << 40) + 7}) {
    std::mutex mutex;
    std::map<std::int64_t, std::int64_t> ranges;
    pool->for_ranges(units, [&](std::int64_t begin, std::int64_t end) {
      const std::lock_guard lock(mutex);
      EXPECT_TRUE(ranges.emplace(begin, end).second);
    });
    std::int64_t covered = 0;
    for (const auto& [begin, end] : ranges) EXPECT_EQ(std::exchange(covered, end), begin);
    EXPECT_EQ(covered, units);
  }
}

TEST(ThreadPool, OthersTakeOverTheShareOfAThreadThatIsHeldUp) {
  const std::unique_ptr<ThreadPool> pool = test::must(ThreadPool::create(2));
  std::atomic<std::int64_t> done = 0;
  pool->for_ranges(100, [&](std::int64_t begin, std::int64_t end) {
    for (done += end - begin; begin == 0 && done < 100;) std::this_thread::yield();
  });
  EXPECT_EQ(done, 100);
}

TEST(ThreadPool, WakesItsSleepingThreads) {
  const std::unique_ptr<ThreadPool> pool = test::must(ThreadPool::create(3));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::atomic<int> arrived = 0;
  pool->for_ranges(3, [&](std::int64_t /*begin*/, std::int64_t /*end*/) {
    for (++arrived; arrived < 3;) std::this_thread::yield();  // Ends only if all three take part.
  });
  EXPECT_EQ(arrived, 3);
}

int cpus_allowed() {
  cpu_set_t mask;
  return sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask) : 1;
}

TEST(DefaultThreads, FollowTheAffinityMask) {
  const test::TempDir root;
  EXPECT_EQ(default_thread_count(root.path()), cpus_allowed());
  std::thread([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(default_thread_count(root.path()), 1);
  }).join();
}

TEST(DefaultThreads, CountACoreOnce) {
  const test::TempDir root;
  for (int cpu = 0; cpu < 512; ++cpu) {
    root.write("sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list",
               "0-511\n");
  }
  EXPECT_EQ(default_thread_count(root.path()), 1);
}

TEST(DefaultThreads, FollowTheQuotaOfAnyAncestorInEitherCgroupVersion) {
  const test::TempDir v2;
  v2.write("proc/self/cgroup", "0::/a/b\n");
  v2.write("sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
  EXPECT_EQ(default_thread_count(v2.path()), cpus_allowed());
  v2.write("sys/fs/cgroup/a/cpu.max", "150000 100000\n");
  EXPECT_EQ(default_thread_count(v2.path()), 1);

  const test::TempDir v1;
  v1.write("proc/self/cgroup", "5:memory:/x\n4:cpu,cpuacct:/docker/1\n");
  v1.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  v1.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(default_thread_count(v1.path()), cpus_allowed());
  v1.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "20000\n");
  EXPECT_EQ(default_thread_count(v1.path()), 1);
}

TEST(HostMemory, FollowsTheCgroupLimitAndDiscountsItsPageCache) {
  const test::TempDir root;
  root.write("proc/meminfo", "MemTotal:  16 kB\nMemFree: 1 kB\nMemAvailable:  12 kB\n");
  EXPECT_EQ(host_memory(root.path()).available, 12288U);
  root.write("proc/self/cgroup", "0::/\n");
  root.write("sys/fs/cgroup/memory.max", "10000\n");
  root.write("sys/fs/cgroup/memory.current", "9000\n");
  root.write("sys/fs/cgroup/memory.stat", "anon 2000\ninactive_file 4000\nactive_file 3000\n");
  EXPECT_EQ(host_memory(root.path()).total, 10000U);
  EXPECT_EQ(host_memory(root.path()).available, 8000U);
}

}  // namespace
}  // namespace keel
