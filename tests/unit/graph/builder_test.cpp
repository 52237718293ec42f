#include "keel/graph/builder.h"

#include <rapidcheck.h>

#include <algorithm>
#include <functional>

#include "support/status_checks.h"

namespace keel {
namespace {

using test::fails_with;
using test::must;

TensorType f32(const Shape& shape) { return {DType::kF32, shape}; }

TEST(GraphBuilder, InfersShapesAndPrints) {
  GraphBuilder b;
  const Value x = b.input("x", f32({8, 64}), b.extent(8));
  const Value product = b.name(b.matmul(x, b.weight("w", {DType::kQ4_0, {6, 64}})), "y");
  EXPECT_EQ(to_string(must(b.build({b.slice(product, 1, 2, 3)}))),
            "%0 = input() : F32[e0<=8, 64] x\n"
            "%1 = weight() : Q4_0[6, 64] w\n"
            "%2 = matmul(%0, %1) : F32[e0<=8, 6] y\n"
            "%3 = slice(%2, axis=1, begin=2) : F32[e0<=8, 3]\n"
            "%4 = cast(%3) : F32[e0<=8, 3]\n"
            "return %4\n");
  EXPECT_TRUE(fails_with(b.build({}), StatusCode::kInvalidArgument, {"used already"}));
}

TEST(GraphBuilder, RecordsTheUsesOfAStateAcrossItsVersions) {
  GraphBuilder b;
  const Value state = b.state("cache", f32({4, 2}));
  const Value index = b.input("index", {DType::kI32, {1}});
  const Value updated = b.scatter_rows(state, index, b.input("row", f32({1, 2})));
  const Graph graph = must(b.build({b.gather_rows(updated, index)}));
  EXPECT_EQ(graph[updated].layout.root, state);
  const std::vector<Use> uses(graph.uses(state).begin(), graph.uses(state).end());
  EXPECT_EQ(uses, (std::vector<Use>{{Op::kScatterRows, 0}, {Op::kGatherRows, 0}}));
}

struct Parts {
  GraphBuilder b;
  Extent tokens = b.extent(4);
  Value x = b.input("x", f32({4, 2, 8}), tokens);
  Value fixed = b.input("fixed", f32({4, 2, 8}));
  Value index = b.input("index", {DType::kI32, {4}}, tokens);
  Value ranges = b.input("ranges", {DType::kI32, {4, 2}}, tokens);
  Value blocks = b.weight("blocks", {DType::kQ8_0, {32, 64}});
  Value cache = b.state("cache", {DType::kF16, {9, 2, 8}});
};

TEST(GraphBuilder, RefusesEachMistakeByName) {
  const std::vector<std::pair<std::string_view, std::function<Value(Parts&)>>> mistakes = {
      {"name of its own", [](Parts& p) { return p.b.input("x", f32({1})); }},
      {"capacity", [](Parts& p) { return p.b.input("y", f32({5}), p.tokens); }},
      {"not a value", [](Parts& p) { return p.b.scale(Value{99}, 1); }},
      {"not finite", [](Parts& p) { return p.b.scale(p.x, __builtin_nanf("")); }},
      {"number of values", [](Parts& p) { return p.b.reshape(p.fixed, {63}); }},
      {"keep its size",
       [](Parts& p) {
         return p.b.reshape(p.x, {8, 8});
       }},
      {"cast it first",
       [](Parts& p) {
         return p.b.reshape(p.b.slice(p.x, 2, 0, 4), {4, 8});
       }},
      {"cannot be sliced", [](Parts& p) { return p.b.slice(p.x, 0, 0, 1); }},
      {"do not fit", [](Parts& p) { return p.b.slice(p.x, 2, 5, INT64_MAX); }},
      {"block border", [](Parts& p) { return p.b.slice(p.blocks, 1, 16, 32); }},
      {"each of the 3 axes",
       [](Parts& p) {
         return p.b.permute(p.x, {0, 1});
       }},
      {"stay first",
       [](Parts& p) {
         return p.b.permute(p.x, {1, 0, 2});
       }},
      {"stay last",
       [](Parts& p) {
         return p.b.permute(p.blocks, {1, 0});
       }},
      {"I32 stays", [](Parts& p) { return p.b.cast(p.index, DType::kF32); }},
      {"extents differ", [](Parts& p) { return p.b.add(p.x, p.fixed); }},
      {"extents differ", [](Parts& p) { return p.b.add(p.fixed, p.x); }},
      {"broadcast", [](Parts& p) { return p.b.mul(p.x, p.b.weight("w", f32({3}))); }},
      {"one shape and extent", [](Parts& p) { return p.b.gated(p.x, p.fixed, Activation::kSilu); }},
      {"as long as a row", [](Parts& p) { return p.b.rms_norm(p.x, p.b.weight("w", f32({7})), 0); }},
      {"matmul(x: F32[4, 2, 8], blocks: Q8_0[32, 64])", [](Parts& p) { return p.b.matmul(p.x, p.blocks); }},
      {"I32 vector", [](Parts& p) { return p.b.gather_rows(p.blocks, p.ranges); }},
      {"whole state", [](Parts& p) { return p.b.scatter_rows(p.fixed, p.index, p.x); }},
      {"one I32 index", [](Parts& p) { return p.b.scatter_rows(p.cache, p.index, p.fixed); }},
      {"half as long",
       [](Parts& p) { return p.b.rope(p.x, p.index, p.b.weight("w", f32({5})), RopePairing::kHalves); }},
      {"slots or groups", [](Parts& p) { return p.b.attention(p.x, p.cache, p.fixed, p.ranges, 1); }},
      {"one I32 range", [](Parts& p) { return p.b.attention(p.x, p.cache, p.cache, p.index, 1); }},
      {"has been updated",
       [](Parts& p) {
         const Value stale = p.b.slice(p.cache, 0, 0, 1);
         p.b.scatter_rows(p.cache, p.index, p.x);
         return p.b.cast(stale, DType::kF32);
       }},
  };
  for (const auto& [words, mistake] : mistakes) {
    Parts parts;
    const Value value = mistake(parts);
    EXPECT_FALSE(value) << words;
    EXPECT_TRUE(fails_with(parts.b.build({parts.b.scale(value, 2)}), StatusCode::kInvalidArgument, {words}));
  }
}

/// The position in the root of each of a value's elements, in order.
std::vector<std::int64_t> positions(const Node& node) {
  std::vector<std::int64_t> all = {node.layout.offset};
  for (int axis = 0; axis < node.type.shape.rank(); ++axis) {
    std::vector<std::int64_t> finer;
    for (const std::int64_t start : all) {
      for (std::int64_t i = 0; i < node.type.shape[axis]; ++i)
        finer.push_back(start + i * node.layout.strides[axis]);
    }
    all = finer;
  }
  return all;
}

TEST(GraphBuilder, AReshapeKeepsTheOrderOfAnyViewOrIsRefused) {
  const auto pick = [](std::int64_t low, std::int64_t end) {
    return *rc::gen::resize(100, rc::gen::inRange(low, end));
  };
  int accepted = 0;
  EXPECT_TRUE(rc::check([&] {
    for (int round = 0; round < 20; ++round) {
      GraphBuilder b;
      const Shape shape = {pick(1, 5), pick(1, 5), pick(1, 7)};
      std::array order = {0, 1, 2};
      for (std::int64_t i = pick(-3, 6); i > 0; --i) std::next_permutation(order.begin(), order.end());
      const auto axis = static_cast<int>(pick(0, 3));
      const std::int64_t begin = pick(0, shape[axis]);
      const Value view =
          b.permute(b.slice(b.input("x", f32(shape)), axis, begin, shape[axis] - begin), order);

      std::vector<std::int64_t> sizes = {b.type(view).shape.element_count()};
      for (std::int64_t more = pick(0, 4); more > 0; --more) {
        const std::int64_t factor = pick(1, 7);
        if (sizes[0] % factor != 0) continue;
        sizes[0] /= factor;
        sizes.push_back(factor);
      }
      const Value reshaped = b.reshape(view, Shape(sizes));
      const Result<Graph> graph = b.build({reshaped});
      RC_ASSERT(graph.ok() || begin > 0 || !std::is_sorted(order.begin(), order.end()));
      if (!graph.ok()) continue;
      RC_ASSERT(positions((*graph)[reshaped]) == positions((*graph)[view]));
      ++accepted;
    }
  }));
  EXPECT_GT(accepted, 500);
}

}  // namespace
}  // namespace keel
