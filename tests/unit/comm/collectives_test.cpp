#include <algorithm>
#include <cmath>
#include <random>

#include "comm/local_group.h"
#include "comm/network_group.h"
#include "memory_network.h"
#include "support/status_checks.h"

namespace keel::test {
namespace {

/// Runs `body` on every member of a group of each kind and of several sizes.
void in_every_group(const std::function<void(comm::Communicator&)>& body) {
  for (const std::size_t ranks : {1, 2, 3, 7}) {
    comm::LocalGroup local(ranks);
    MemoryNetwork network(ranks);
    on_every_rank(ranks, [&](std::size_t rank) {
      body(local.member(rank));
      comm::NetworkGroup remote(network.end(rank));
      body(remote);
    });
  }
}

/// Of such different sizes that the order of a sum shows in its bits.
std::vector<float> terms_of(std::size_t rank, std::size_t count) {
  std::minstd_rand random(rank + 1);
  std::vector<float> values(count);
  for (float& value : values) {
    const auto exponent = static_cast<int>(random() % 24);
    value = std::ldexp(static_cast<float>(random() % 2001) / 999 - 1, exponent);
  }
  return values;
}

TEST(Collectives, SumInRankOrder) {
  in_every_group([](comm::Communicator& group) {
    for (const std::size_t count : {0, 1, 17, 256, 1000, 8193, 20000}) {
      std::vector<float> expected = terms_of(0, count);
      for (std::size_t rank = 1; rank < group.size(); ++rank)
        std::ranges::transform(expected, terms_of(rank, count), expected.begin(), std::plus());
      std::vector<float> values = terms_of(group.rank(), count);
      EXPECT_TRUE(is_ok(group.all_reduce(values)));
      EXPECT_TRUE(values == expected) << count << " values on " << group.size();
    }
  });
}

TEST(Collectives, GatherUnevenRowsSideBySide) {
  in_every_group([](comm::Communicator& group) {
    std::vector<std::size_t> widths;
    std::string expected[2];
    for (std::size_t rank = 0; rank < group.size(); ++rank) {
      widths.push_back((rank + 2) % 3);
      expected[0].append(widths.back(), static_cast<char>('a' + rank));
      expected[1].append(widths.back(), static_cast<char>('A' + rank));
    }
    const std::string own = std::string(widths[group.rank()], static_cast<char>('a' + group.rank())) +
                            std::string(widths[group.rank()], static_cast<char>('A' + group.rank()));
    const bool wants_it = group.rank() != 2;
    std::string all(wants_it ? 2 * expected[0].size() : 0, '?');
    EXPECT_TRUE(is_ok(
        group.all_gather(std::as_bytes(std::span(own)), 2, widths, std::as_writable_bytes(std::span(all)))));
    EXPECT_EQ(all, wants_it ? expected[0] + expected[1] : "");
  });
}

TEST(Collectives, BroadcastFromAnyRank) {
  in_every_group([](comm::Communicator& group) {
    for (std::size_t root = 0; root < group.size(); ++root) {
      std::size_t value = group.rank();
      EXPECT_TRUE(is_ok(group.broadcast(std::as_writable_bytes(std::span(&value, 1)), root)));
      EXPECT_EQ(value, root);
    }
  });
}

TEST(Collectives, CostWhatTheCostModelAssumes) {
  for (const std::size_t count : {1024, 65536}) {
    MemoryNetwork network(4);
    on_every_rank(4, [&](std::size_t rank) {
      std::vector<float> values(count);
      EXPECT_TRUE(is_ok(comm::NetworkGroup(network.end(rank)).all_reduce(values)));
    });
    const comm::Traffic traffic = comm::all_reduce_traffic(count * sizeof(float), 4);
    EXPECT_EQ(traffic.steps, network.steps);
    EXPECT_EQ(traffic.bytes, network.bytes_sent);
  }
}

TEST(LocalGroup, ACancellationReleasesEveryRankAndCanBeReset) {
  comm::LocalGroup group(4);
  for (std::size_t round = 0; round < 40; ++round) {
    on_every_rank(4, [&](std::size_t rank) {
      float one = 1;
      EXPECT_TRUE(is_ok(group.member(rank).all_reduce({&one, 1})));
      EXPECT_EQ(one, 4);
      if (rank != round % 4) {
        EXPECT_TRUE(fails_with(group.member(rank).all_reduce({&one, 1}), StatusCode::kOutOfMemory, {"full"}));
        group.member(rank).cancel({StatusCode::kInternal, "a later cause"});
        return;
      }
      if (round < 4) std::this_thread::sleep_for(std::chrono::milliseconds(10));  // The others fall asleep.
      group.member(rank).cancel({StatusCode::kOutOfMemory, "full"});
    });
    EXPECT_TRUE(fails_with(group.reset(), StatusCode::kOutOfMemory));
  }
}

}  // namespace
}  // namespace keel::test
