// Shapes that ggml allows and that no recorded model has.

#include <cmath>

#include "client.h"

namespace keel::test::ggml {
namespace {

TEST(GgmlOps, AGatedUnitLeavesOutTheLastValueOfAnOddRow) {
  const Worker worker;
  const Client client(worker.address());
  const Buffer work = client.allocate(1024);
  const Tensor rows = work.at(0, {5, 2, 1, 1});
  const Tensor gated = work.at(64, {2, 2, 1, 1}).as(kGatedUnit, {rows});  // Of kind 0, with ReLU.
  client.set(rows, {2, -1, 3, 4, 100, 5, 6, 7, 8, 100});
  client.compute({gated});
  EXPECT_EQ(client.get(gated), (std::vector<float>{6, 0, 35, 48}));
}

TEST(GgmlOps, SettingNoRowsChangesNothing) {
  const Worker worker;
  const Client client(worker.address());
  const Buffer work = client.allocate(1024);
  const Tensor table = work.at(0, {2, 2, 1, 1});
  client.set(table, {1, 2, 3, 4});
  client.compute({table.as(kSetRows, {work.at(64, {2, 0, 1, 1}), work.at(128, {0, 1, 1, 1}, 27)})});
  EXPECT_EQ(client.get(table), (std::vector<float>{1, 2, 3, 4}));
}

// A context shift: a Q8_0 cache is read as floats, changed, and copied back.
TEST(GgmlOps, AQuantizedCacheIsRewrittenAsAWhole) {
  const Worker worker("hostile:seed=1:decline=0:delay=0");
  const Client client(worker.address());
  const Buffer work = client.allocate(4096);
  Tensor cache = client.allocate(1024).at(0, {32, 2, 1, 1});
  cache.type = 8;
  cache.strides = {34, 34, 68, 68};
  const Tensor given = work.at(0, cache.sizes);
  const Tensor place = work.at(1024, cache.sizes);
  const Tensor widened = place.as(kCopyOp, {cache});
  const Tensor doubled = place.as(kScale, {widened}, 2);
  std::vector<float> values(64, 3);
  values[5] = values[40] = -127;  // So that every code is exact.
  client.set(given, values);
  client.compute({cache.as(kCopyOp, {given})});
  for (int shift = 0; shift < 2; ++shift) {
    client.compute({widened, doubled, cache.as(kCopyOp, {doubled})});
    client.compute({widened});
    for (float& value : values) value *= 2;
    EXPECT_EQ(client.get(widened), values);
  }
}

class GgmlNewOps : public ::testing::Test {
 protected:
  using Floats = std::vector<float>;
  static constexpr std::uint32_t kI32 = 26;

  Floats result_of(const std::vector<Tensor>& nodes) const {
    client.compute(nodes);
    return client.get(nodes.back());
  }

  const Worker worker{"hostile:seed=1:decline=0:delay=0", {}, "ggml"};
  const Client client{worker.address()};
  const Buffer work = client.allocate(8192);
};

// Sampling on the device uses these.
TEST_F(GgmlNewOps, ThoseOnTheHostRunBetweenPrograms) {
  const Tensor x = work.at(0, {3, 2, 1, 1});
  const Tensor doubled = work.at(64, x.sizes).as(op10::kScale, {x}, 2);
  client.set(x, {0.5, 4, 4, 3, 2, 0.5});
  const Tensor sums = work.at(128, x.sizes).as(op10::kCumulativeSum, {doubled});
  EXPECT_EQ(result_of({doubled, sums, x.as(op10::kScale, {sums}, -1)}), (Floats{-1, -9, -17, -6, -10, -11}));
  EXPECT_EQ(result_of({work.at(128, x.sizes).as(op10::kLog, {doubled})})[1], std::log(8.0F));
  client.set(sums, {9, -1, 0, 0, 0, 0});
  const Floats roots = result_of({work.at(512, x.sizes).as(op10::kSquareRoot, {work.at(128, x.sizes)})});
  EXPECT_EQ(roots[0], 3);
  EXPECT_TRUE(std::isnan(roots[1]));

  const Tensor best = work.at(192, {2, 1, 1, 1}, kI32).as(op10::kArgMax, {doubled});
  const Tensor table = work.at(256, {1, 3, 1, 1}, kI32);
  const Tensor found = work.at(320, {1, 2, 1, 1}, kI32).as(op10::kGetRows, {table, best});
  client.set<std::int32_t>(table, {7, 8, -9});
  EXPECT_EQ(result_of({best, found, work.at(384, found.sizes).as(op10::kCopy, {found})}), (Floats{-9, 7}));
}

TEST_F(GgmlNewOps, PaddingGoesOnEitherSideOfAnyAxis) {
  const Tensor x = work.at(0, {2, 1, 1, 1});
  client.set(x, {1, 2});
  EXPECT_EQ(result_of({work.at(64, {3, 2, 1, 1}).as(op10::kPad, {x}).with(1, 1).with(2, 1)}),
            (Floats{0, 0, 0, 1, 2, 0}));
}

// For speculation, llama.cpp saves overlapping windows of a convolution's inputs in rows with gaps between
// them.
TEST_F(GgmlNewOps, RowsGoToComputedPlacesInAViewOfACache) {
  const Tensor cache = client.allocate(1024).at(0, {4, 2, 1, 1});
  const Tensor inputs = work.at(0, {3, 1, 1, 1});
  const Tensor order =
      work.at(64, {2, 1, 1, 1}).as(op10::kCountUp, {}, 1).with(2, std::bit_cast<std::uint32_t>(-1.0F));
  const Tensor places = work.at(128, order.sizes, kI32).as(op10::kCopy, {order});
  const Tensor windows = inputs.view({2, 2, 1, 1}, {4, 4, 12, 12}, 0);
  client.set(inputs, {1, 2, 3});
  client.compute(
      {order, places, cache.view(windows.sizes, cache.strides, 8).as(op10::kSetRows, {windows, places})});
  EXPECT_EQ(client.get(cache), (Floats{0, 0, 2, 3, 0, 0, 1, 2}));
}

// With a beta of 1 and no decay, a token sets the value that its key recalls.
TEST_F(GgmlNewOps, ADeltaNetKeepsTheStatesAfterItsLastTokens) {
  const Tensor keys = work.at(0, {2, 1, 3, 1});
  const Tensor values = work.at(64, keys.sizes);
  const Tensor log_decays = work.at(128, {1, 1, 3, 1});
  const Tensor betas = work.at(192, log_decays.sizes);
  const Tensor state = work.at(256, {2, 2, 1, 1});
  client.set(keys, {1, 0, 1, 0, 0, 1});
  client.set(values, {1, 2, 3, 4, 5, 6});
  client.set(betas, {1, 1, 1});
  client.set(state, {10, 20, 30, 40});
  const Tensor node = work.at(512, {2, 3 + 2 * 2, 1, 1})
                          .as(op10::kGatedDeltaNet, {keys, keys, values, log_decays, betas, state});
  const Floats result = result_of({node.with(0, 2)});
  EXPECT_NEAR(result[5], 6 / std::sqrt(2.0F), 1e-6);
  EXPECT_EQ(Floats(result.begin() + 6, result.end()), (Floats{3, 5, 4, 6, 3, 20, 4, 40}));
}

}  // namespace
}  // namespace keel::test::ggml
