// What protocol 10 has added, and what would be silently wrong if the worker ignored it.

#include <cmath>

#include "base/strings.h"
#include "client.h"
#include "support/cli_fixture.h"

namespace keel::test::ggml {
namespace {

using Floats = std::vector<float>;
using Integers = std::vector<std::int32_t>;
using Words = std::array<std::uint64_t, 4>;

constexpr std::uint32_t kF16 = 1;
constexpr std::uint32_t kI32 = 26;

class GgmlDialect10 : public ::testing::Test {
 protected:
  /// Whether a new client that sends this is dropped, with this reason in the log.
  ::testing::AssertionResult refuses(const std::string& request, std::string_view reason) const {
    const std::size_t logged = worker.log().size();
    const Client other(worker.address());
    other.allocate(kBytes);
    other.send_raw(request);
    if (other.is_dropped() && contains(worker.log().substr(logged), reason))
      return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << worker.log().substr(logged);
  }
  static std::string graph(const Tensor& node) { return framed(kCompute, graph_payload({node}, 0, 0)); }
  void recompute(std::uint64_t id) const { client.call(kRecompute, packed(0, id)); }

  static constexpr std::uint64_t kBytes = 1 << 16;
  const Worker worker{"cpu:threads=1", {}, "ggml"};
  const Client client{worker.address()};
  const Buffer work = client.allocate(kBytes);
  const Tensor x = work.at(0, {2, 1, 1, 1});
  const Tensor y = work.at(64, x.sizes);
};

TEST_F(GgmlDialect10, SendsNoEmptyReplies) {
  client.call(kClear, packed(work.handle, '\0'));
  client.call(kInitialise, x.record());
  client.call(kMemset, x.record() + packed(std::uint64_t{0}, std::uint64_t{4}, '\0'));
  client.call(kFree, packed(work.handle));
  EXPECT_EQ(client.call(kDeviceCount), packed(1));
}

TEST_F(GgmlDialect10, MovesPiecesOfATensor) {
  const Tensor matrix = work.at(0, {3, 3, 1, 1});
  client.call(kSet2d, matrix.record() + packed(Words{4, 8, 3, 12}) + bytes_in(Floats{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(client.get(matrix), (Floats{0, 1, 2, 0, 3, 4, 0, 5, 6}));
  EXPECT_EQ(floats_in(client.call(kGet2d, matrix.record() + packed(Words{8, 4, 2, 24}))), (Floats{2, 6}));
  for (const auto& [words, reason] : {std::pair{Words{0, 0, 1, 4}, "empty"},
                                      {Words{0, 4, 0, 4}, "empty"},
                                      {Words{0, 4, 1U << 30, 0}, "overlap"},
                                      {Words{8, 8, 3, 12}, "outside"},
                                      {Words{0, 4, 3, std::uint64_t{1} << 63}, "outside"}})
    EXPECT_TRUE(refuses(framed(kGet2d, matrix.record() + packed(words)), reason));
  EXPECT_TRUE(
      refuses(framed(kSet2d, matrix.record() + packed(Words{0, 4, 2, 12}, 1.0F)), "take 8 bytes, not 4"));
}

TEST_F(GgmlDialect10, DeclinesToJoinOtherServers) {
  EXPECT_EQ(client.call(kJoin, packed(0, 1, 2, 51052) + std::string(64, '\0')), packed('\0'));
  client.call(kLeave, packed(0));
  EXPECT_FALSE(client.is_dropped());
  EXPECT_TRUE(refuses(framed(kAllReduce, packed(0) + x.record()), "has declined"));
}

TEST_F(GgmlDialect10, StoresGraphsByTheClientsRule) {
  const auto store = [&](std::uint64_t id) {
    client.compute({y.as(op10::kScale, {x}, static_cast<float>(id % 50))}, 0, id);
  };
  client.set(x, {1, 2});
  for (std::uint64_t id = 1; id <= 1024; ++id) store(id);
  store(0);
  // Freeing a buffer drops every program, and no stored graph.
  client.call(kFree, packed(client.allocate(64).handle));
  recompute(3);
  EXPECT_EQ(client.get(y), (Floats{3, 6}));
  recompute(1024);
  EXPECT_EQ(client.get(y), (Floats{24, 48}));
  EXPECT_EQ(worker.programs_compiled(), 50 + 2);
  store(1025);
  recompute(1025);
  EXPECT_EQ(client.get(y), (Floats{25, 50}));
  recompute(1024);
  EXPECT_TRUE(client.is_dropped());
  EXPECT_TRUE(contains(worker.log(), "no graph with the id 1024"));
  EXPECT_TRUE(
      refuses(graph(y.as(op10::kScale, {x})) + framed(kRecompute, packed(0, std::uint64_t{0})), "the id 0"));
}

TEST(GgmlQuota, CoversStoredGraphsAndCountsEqualOnesOnce) {
  const Worker worker("cpu:threads=1", {.quota = 1 << 20}, "ggml");
  const Client client(worker.address());
  const Tensor x = client.allocate(64).at(0, {2, 1, 1, 1});
  // Each graph takes more than a hundredth of the 64 MiB.
  const auto graph = [&](std::uint64_t id, float factor) {
    std::vector<Tensor> nodes(3000, x);
    nodes.back() = x.as(op10::kScale, {x}, factor);
    return framed(kCompute, graph_payload(nodes, 0, id));
  };
  for (std::uint64_t id = 1; id <= 100; ++id) client.send_raw(graph(id, 1));
  EXPECT_EQ(client.call(kDeviceCount), packed(1));
  for (std::uint64_t id = 1; id <= 100 && !client.is_dropped(); ++id)
    client.send_raw(graph(id, static_cast<float>(id)));
  EXPECT_TRUE(client.is_dropped());
  EXPECT_TRUE(contains(worker.log(), "at most 64")) << worker.log();
}

TEST_F(GgmlDialect10, NamesWhatItDoesNotUnderstand) {
  const Tensor product = work.at(64, {1, 1, 1, 1}).as(op10::kMulMat, {x, x});
  EXPECT_TRUE(refuses(graph(y.as(op10::kSleep, {x})), "= SLEEP(): Keel does not have this op"));
  EXPECT_TRUE(refuses(graph(y.as(op10::kAdd, {x, x, x})), "does not know its source 2"));
  EXPECT_TRUE(refuses(graph(y.as(op10::kFlashAttention, std::vector(7, x))), "does not know its source 6"));
  EXPECT_TRUE(refuses(graph(y.as(op10::kAdd, std::vector(10, x))), "does not know its source 7"));
  EXPECT_TRUE(
      refuses(graph(y.as(op10::kAdd, {x, x}).with(15, 7)), "does not know its parameter 15, which is 7"));
  EXPECT_TRUE(refuses(graph(y.as(op10::kUnary, {x}).with(0, 5)), "the function ELU"));
  EXPECT_TRUE(refuses(graph(product.with(2, 10)), "its parameter 2"));
  EXPECT_TRUE(refuses(graph(product.with(1, 2)), "the hint 2"));
  EXPECT_TRUE(refuses(graph(product.with(3, 25)), "the precision 25"));
}

TEST_F(GgmlDialect10, AnExpertOfMinusOneGivesZerosAndAddsNothing) {
  const Buffer weights = client.allocate(1024);
  const Tensor experts = weights.at(0, {2, 1, 2, 1});
  const Tensor biases = weights.at(64, {1, 2, 1, 1});
  const Tensor ids = work.at(128, {2, 1, 1, 1}, kI32);
  const Tensor products = work.at(192, {1, 2, 1, 1}).as(op10::kMulMatId, {experts, x, ids});
  const Tensor sums = work.at(256, products.sizes).as(op10::kAddId, {products, biases, ids});
  client.set(experts, {INFINITY, 0, 3, 4});
  client.set(biases, {100, 200});
  client.set(x, {1, 10});
  for (const auto& [chosen, expected] : {std::pair{Integers{1, 1}, Floats{243, 243}},
                                         {Integers{-1, 1}, Floats{0, 243}},
                                         {Integers{1, -1}, Floats{243, 0}}}) {
    client.set(ids, chosen);
    client.compute({products, sums});
    EXPECT_EQ(client.get(sums), expected);
  }
}

TEST_F(GgmlDialect10, AProductKeepsThePrecisionThatItDemands) {
  Tensor weight = client.allocate(1024).at(0, {32, 1, 1, 1});
  weight.type = 8;
  weight.strides = {34, 34, 34, 34};
  std::vector<std::uint8_t> block(34);
  store(block.data(), std::uint16_t{0x3C00});  // A scale of 1.
  block[3] = 1;
  client.set(weight, block);
  const Tensor row = work.at(0, weight.sizes);
  client.set(row, {0x1p20F, 1});  // The second is lost in 8 bits and in 16, whichever the CPU rounds to.
  const Tensor product = work.at(256, {1, 1, 1, 1}).as(op10::kMulMat, {weight, row});
  for (const auto& [precision, expected] : {std::pair{30U, 0.0F}, {20, 1.0F}, {15, 1.0F}, {10, 1.0F}}) {
    client.compute({product.with(3, precision)});
    EXPECT_EQ(client.get(work.at(256, product.sizes)), Floats{expected}) << precision;
  }
}

// All scores are 0, so each result is the mean of the values that its token sees.
TEST_F(GgmlDialect10, AttentionSeesOnlyTheListedRows) {
  constexpr std::uint16_t kHidden = 0xFC00;
  const Tensor values = work.at(1024, {1, 4, 1, 1});
  const Tensor keys = work.at(2048, values.sizes);
  const Tensor queries = work.at(3072, {1, 1, 1, 2});
  const Tensor mask = work.at(4096, {3, 1, 1, 2}, kF16);
  const Tensor rows = work.at(5120, {3, 2, 1, 1}, kI32);
  const Tensor sinks = work.at(6144, {1, 1, 1, 1});
  const Tensor result =
      work.at(7168, queries.sizes).as(op10::kFlashAttention, {queries, keys, values, mask, sinks, rows}, 1);
  client.set(values, {1, 2, 4, 8});
  client.set(sinks, {-1000});
  client.set<std::uint16_t>(mask, {0, 0, kHidden, 0, kHidden, 0});
  for (const Tensor& node :
       {result, result.with(2, std::bit_cast<std::uint32_t>(30.0F))}) {  // With a soft cap.
    for (const auto& [listed, expected] : {std::pair{Integers{1, 0, -1, 2, 0, 3}, Floats{1.5, 6}},
                                           {Integers{0, 2, -1, 3, 2, 1}, Floats{2.5, 5}}}) {
      client.set(rows, listed);
      client.compute({node});
      EXPECT_EQ(client.get(result), expected);
    }
  }
  client.set(rows, Integers{0, 4, -1, 0, 1, 2});
  client.compute({result});
  EXPECT_TRUE(client.is_dropped());
  EXPECT_TRUE(contains(worker.log(), "the row 4 is outside the 4 rows"));
}

// llama-server restores a sequence's recurrent state between two graphs.
TEST_F(GgmlDialect10, AStateStaysOnItsDeviceWhenTheClientWritesToIt) {
  const Tensor states = client.allocate(1024).at(0, {2, 3, 1, 1});
  const Tensor id = work.at(128, {1, 1, 1, 1}, kI32);
  const Tensor state = y.as(op10::kGetRows, {states, id});
  const Tensor doubled = x.as(op10::kScale, {state}, 2);
  const Tensor stored = states.view(x.sizes, x.strides, 8).as(op10::kCopy, {doubled});
  client.set(id, Integers{2});
  client.compute({state, doubled, stored}, 0, 1);
  client.set(states, {3, 4}, 16);
  recompute(1);
  EXPECT_EQ(client.get(states), (Floats{0, 0, 6, 8, 3, 4}));
  EXPECT_EQ(worker.programs_compiled(), 1);
}

// In a tensor split, the other server's partial sum arrives in a buffer that no graph writes to.
TEST_F(GgmlDialect10, WhatLooksLikeAWeightButKeepsChangingBecomesAnInput) {
  const Tensor other = client.allocate(64).at(0, x.sizes);
  for (int i = 0; i < 10; ++i) {
    client.set(other, {static_cast<float>(i), 0});
    client.compute({y.as(op10::kAdd, {x, other})});
    EXPECT_EQ(client.get(y), (Floats{static_cast<float>(i), 0}));
  }
  EXPECT_EQ(worker.programs_compiled(), 3);
}

}  // namespace
}  // namespace keel::test::ggml
