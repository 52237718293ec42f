// ggml's addresses, and the state that a device keeps behind them.

#include "rpc/ggml/memory.h"

#include <numeric>
#include <random>
#include <thread>

#include "client.h"
#include "support/sanitizers.h"
#include "support/worker_process.h"

namespace keel::test::ggml {
namespace {

using Floats = std::vector<float>;

Floats ascending(std::size_t count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

/// A weight of three rows, times (1, 10), on a device that scrambles its layout.
class GgmlMemory : public ::testing::Test {
 protected:
  GgmlMemory() {
    client.set(weight, {1, 2, 3, 4, 5, 6});
    client.set(x, {1, 10});
  }
  Floats product() const {
    client.compute({y});
    return client.get(y);
  }

  const Worker worker{"hostile:seed=1:decline=0:delay=0", {}, "ggml-5.1.0"};
  const Client client{worker.address()};
  const Buffer weights = client.allocate(4096);
  const Buffer work = client.allocate(4096);
  const Tensor weight = weights.at(64, {2, 3, 1, 1});
  const Tensor x = work.at(0, {2, 1, 1, 1});
  const Tensor y = work.at(64, {3, 1, 1, 1}).as(kMulMat, {weight, x});
};

TEST_F(GgmlMemory, AGraphThatWasSeenBeforeIsReplayedOnNewInputs) {
  EXPECT_EQ(product(), (Floats{21, 43, 65}));
  client.set(x, {2, 0});
  EXPECT_EQ(product(), (Floats{2, 6, 10}));
  client.set(x, {0, 1});
  client.call(kRecompute, packed(0));
  EXPECT_EQ(client.get(y), (Floats{2, 4, 6}));
  EXPECT_EQ(client.get(weight), (Floats{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(product(), (Floats{2, 4, 6}));
  EXPECT_EQ(worker.programs_compiled(), 1);
}

TEST_F(GgmlMemory, EveryKindOfWriteReachesAWeight) {
  product();
  client.set(weight, {7}, 8);
  EXPECT_EQ(product(), (Floats{21, 47, 65}));
  client.set(weights.at(60, {2, 1, 1, 1}), {9, 9});  // Another tensor, which overlaps it.
  EXPECT_EQ(product(), (Floats{29, 47, 65}));
  EXPECT_EQ(client.call(kCopy, x.record() + weight.view(x.sizes, x.strides, 16).record()), "\1");
  EXPECT_EQ(product(), (Floats{29, 47, 101}));
  client.call(kMemset, weight.record() + packed(std::uint64_t{4}, std::uint64_t{4}, '\0'));
  EXPECT_EQ(product(), (Floats{9, 47, 101}));
  client.compute({weight.as(kScale, {weight}, 2)});
  EXPECT_EQ(product(), (Floats{18, 94, 202}));
  client.call(kClear, packed(weights.handle, '\0'));
  EXPECT_EQ(product(), (Floats{0, 0, 0}));
}

TEST_F(GgmlMemory, AViewOfAWeightIsResolvedToIt) {
  product();
  const Tensor last_rows =
      work.at(128, {2, 1, 1, 1}).as(kMulMat, {weight.view({2, 2, 1, 1}, weight.strides, 8), x});
  client.compute({last_rows});
  EXPECT_EQ(client.get(last_rows), (Floats{43, 65}));
  EXPECT_EQ(product(), (Floats{21, 43, 65}));
  EXPECT_EQ(worker.programs_compiled(), 2);
}

TEST_F(GgmlMemory, FreeingABufferFreesItsWeightsAndForgetsItsGraph) {
  product();
  EXPECT_GT(worker.device().memory_used(), 0);
  client.call(kFree, packed(weights.handle));
  EXPECT_EQ(worker.device().memory_used(), 0);
  client.call(kRecompute, packed(0));
  EXPECT_TRUE(client.is_dropped());
  EXPECT_TRUE(contains(worker.log(), "has been freed"));
}

TEST_F(GgmlMemory, WhatAGraphDoesNotOverwriteCanBeRead) {
  const Tensor normed = work.at(128, x.sizes).as(kRmsNorm, {work.at(512, x.sizes)});
  const Tensor weighted = work.at(192, x.sizes).as(kMul, {normed, x});
  const Tensor first = work.at(256, {3, 1, 1, 1}).as(kMulMat, {weight, weighted});
  const Tensor second = work.at(260, {1, 1, 1, 1}).as(kScale, {work.at(0, {1, 1, 1, 1})}, 5);
  const Tensor both = work.at(320, first.sizes).as(kScale, {work.at(256, first.sizes)}, -1);
  client.set(normed.sources[0], {4, -4});
  client.compute({normed, weighted, first, second, both});
  EXPECT_EQ(client.get(normed), (Floats{1, -1}));
  EXPECT_EQ(client.get(weighted), (Floats{1, -10}));
  EXPECT_EQ(client.get(first), (Floats{-19, 5, -55}));
  EXPECT_EQ(client.get(both), (Floats{19, -5, 55}));
}

TEST_F(GgmlMemory, ACacheKeepsItsRowsAcrossGraphsWritesAndReads) {
  const Tensor cache = weights.at(1024, {2, 3, 1, 1});
  const Tensor slot = work.at(128, {1, 1, 1, 1}, 27);
  const auto store_at = [&](std::int64_t index) {
    client.set<std::int64_t>(slot, {index});
    client.compute({cache.as(kSetRows, {x, slot})});
  };
  store_at(2);
  store_at(0);
  EXPECT_EQ(client.get(cache), (Floats{1, 10, 0, 0, 1, 10}));
  EXPECT_EQ(worker.programs_compiled(), 1);
  client.set(cache, {8}, 20);
  client.set(x, {3, 4});
  store_at(1);
  EXPECT_EQ(client.get(cache), (Floats{1, 10, 3, 4, 1, 8}));
  store_at(std::int64_t{1} << 32);
  EXPECT_TRUE(client.is_dropped());
  EXPECT_TRUE(contains(worker.log(), "the index 4294967296 is outside the 3 rows"));
}

/// The places of a view's values among 120.
std::vector<std::uint32_t> places_of(const Tensor& view, std::uint64_t start) {
  std::vector<std::uint32_t> places;
  for (std::uint32_t i = 0; i < view.sizes[0] * view.sizes[1] * view.sizes[2] * view.sizes[3]; ++i) {
    std::uint64_t offset = view.address - start;
    for (std::uint32_t axis = 0, rest = i; axis < 4; rest /= view.sizes.at(axis++))
      offset += rest % view.sizes.at(axis) * view.strides.at(axis);
    places.push_back(offset / 4);
  }
  return places;
}

TEST(GgmlViews, AnyStridesOfAResultAreReadAndWritten) {
  const Worker worker;
  const Client client(worker.address());
  const Buffer work = client.allocate(8192);
  const Tensor given = work.at(0, {120, 1, 1, 1});
  const Tensor whole = work.at(512, given.sizes).as(kScale, {given}, 1);
  client.set(given, ascending(120));
  std::minstd_rand random(1);
  const auto pick = [&](const std::vector<std::uint32_t>& from) { return from[random() % from.size()]; };
  int tried = 0;
  while (tried < 300) {
    Sizes sizes{};
    Sizes strides{};
    for (std::size_t axis = 0; axis < 4; ++axis) {
      sizes.at(axis) = pick({1, 1, 2, 3});
      strides.at(axis) = 4 * pick({1, 1, 2, 4, 6, 7, 12, 24, 36});
    }
    const Tensor view = whole.view(sizes, strides, 4 * pick({0, 0, 1, 5, 25}));
    const std::vector<std::uint32_t> places = places_of(view, whole.address);
    if (places.back() >= 120 || places.size() > 16 * (places.back() - places.front() + 1)) continue;
    ++tried;
    const Tensor copy = work.at(1024, sizes).as(kCont, {view});
    const Tensor after = work.at(2048, given.sizes).as(kCont, {whole});
    client.compute({whole, copy, view.as(kScale, {copy}, -1), after});
    ASSERT_EQ(client.get(copy), Floats(places.begin(), places.end())) << tried;
    Floats expected = ascending(120);
    for (const std::uint32_t place : places) expected[place] = -static_cast<float>(place);
    ASSERT_EQ(client.get(after), expected) << tried;
  }
}

/// Each result has gaps, and so ends a program.
std::vector<Tensor> strided_copies(const Buffer& work, std::size_t count) {
  const Tensor from = work.at(0, {1024, 64, 1, 1});
  const Tensor to = work.at(1 << 20, from.sizes).view(from.sizes, {4, 8192, 512 << 10, 512 << 10}, 0);
  std::vector<Tensor> nodes(count, to.as(kCont, {from}));
  return nodes;
}

TEST(GgmlPrograms, ThoseNotInUseStayWithinTheQuota) {
  const Worker worker("cpu:threads=1", {.quota = 2 << 20});
  const Client client(worker.address());
  const Buffer work = client.allocate(2 << 20);
  client.compute(strided_copies(work, 40));
  ASSERT_FALSE(client.is_dropped());
  EXPECT_EQ(worker.programs_compiled(), 40);
  EXPECT_LT(worker.device().memory_used(), 3 << 20);
}

TEST(GgmlPrograms, AGraphIsGivenUpWhenItsClientHasGone) {
  const Worker worker;
  {
    const auto held = worker.hold_log();
    const Client client(worker.address());
    client.compute(strided_copies(client.allocate(2 << 20), 5000));
  }
  while (!contains(worker.log(), "disconnected") && worker.programs_compiled() < 5000)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_TRUE(contains(worker.log(), "ended within a graph"));
}

TEST(GgmlHost, RefusesMoreThanItCanHold) {
  worker::ggml::Memory memory;
  EXPECT_TRUE(memory.check_host_room(40 << 20).ok());
  EXPECT_EQ(memory.check_host_room(std::uint64_t{1} << 50).code(), StatusCode::kOutOfMemory);
  EXPECT_EQ(memory.check_host_room(~std::uint64_t{0}).code(), StatusCode::kOutOfMemory);
}

TEST(GgmlWeights, AreNotKeptTwice) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer has memory of its own";
  constexpr std::uint32_t kRows = 1024;
  constexpr std::size_t kMatrixKibibytes = 4 * kRows;
  constexpr std::size_t kMatrices = 48;
  const WorkerProcess process("--protocol ggml-4.0.0 -d cpu -t 1");
  const Client client(must(Address::parse(process.address())));
  const Buffer weights = client.allocate(kMatrices * kMatrixKibibytes << 10);
  const Buffer work = client.allocate(1 << 20);
  std::vector<Tensor> nodes;
  for (std::size_t i = 0; i < kMatrices; ++i) {
    const Tensor weight = weights.at(i * kMatrixKibibytes << 10, {kRows, kRows, 1, 1});
    client.set(weight, Floats(std::size_t{kRows} * kRows, 1));
    nodes.push_back(work.at(4096, {kRows, 1, 1, 1}).as(kMulMat, {weight, work.at(0, {kRows, 1, 1, 1})}));
  }
  client.compute(nodes);
  EXPECT_EQ(client.get(nodes.back()), Floats(kRows));
  EXPECT_LT(status_field(process, "VmHWM"), kMatrices * kMatrixKibibytes * 13 / 10);
}

}  // namespace
}  // namespace keel::test::ggml
