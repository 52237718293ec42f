// Shapes that ggml allows and that no recorded model has.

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

}  // namespace
}  // namespace keel::test::ggml
