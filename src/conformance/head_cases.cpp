// The ops that treat each head or group on its own: concat, head_matmul and keep_top_groups.

#include <fmt/core.h>

#include <cmath>

#include "base/checked.h"
#include "conformance/op_cases.h"

namespace keel::conformance {
namespace {

/// The sizes are the live tokens, the heads, and the size of a head in each operand.
void add_concat(GraphCases& cases, const Sizes& sizes, Form form) {
  cases.push_back(
      {fmt::format("concat/F32/{}/{}", to_string(sizes), to_string(form)), kExact, [=](ScenarioBuilder& b) {
         const auto tokens = b.tokens(sizes[0]);
         const Value first = b.activations(tokens, Sizes{sizes[1], sizes[2]}, form);
         return std::vector{b.concat(first, b.activations(tokens, Sizes{sizes[1], sizes[3]}, form))};
       }});
}

/// The sizes are the live tokens, the heads, and the rows and the least columns of a matrix.
void add_head_matmul(GraphCases& cases, DType dtype, const Sizes& sizes, Form form) {
  cases.push_back({fmt::format("head_matmul/{}/{}/{}", info(dtype).name, to_string(sizes), to_string(form)),
                   rounding_tolerance(dtype), [=](ScenarioBuilder& b) {
                     const std::int64_t depth = round_up<std::int64_t>(sizes[3], info(dtype).block_size);
                     const Value x = b.activations(b.tokens(sizes[0]), Sizes{sizes[1], depth}, form);
                     const Value weights =
                         b.random_parameter(Op::kWeight, {dtype, {sizes[1], sizes[2], depth}}, Form::kPlain,
                                            1 / std::sqrt(static_cast<float>(depth)));
                     return std::vector{b.head_matmul(x, weights)};
                   }});
}

/// The sizes are the live tokens, the groups, the scores in each, and the groups to keep.
void add_top_groups(GraphCases& cases, const Sizes& sizes) {
  const auto kept = static_cast<std::int32_t>(sizes[3]);
  for (const Form form : kForms) {
    cases.push_back({fmt::format("keep_top_groups/F32/{}/{}", to_string(sizes), to_string(form)), kExact,
                     [=](ScenarioBuilder& b) {
                       return std::vector{b.keep_top_groups(
                           b.activations(b.tokens(sizes[0]), Sizes{sizes[1], sizes[2]}, form), kept)};
                     }});
  }
  cases.push_back(
      {fmt::format("keep_top_groups/F32/{}/ties", to_string(sizes)), kExact, [=](ScenarioBuilder& b) {
         const auto tokens = b.tokens(sizes[0]);
         const TensorType type{DType::kF32, {tokens.capacity, sizes[1], sizes[2]}};
         return std::vector{b.keep_top_groups(whole_numbers(b, Op::kInput, type, tokens.extent), kept)};
       }});
}

}  // namespace

void add_head_cases(GraphCases& cases) {
  for (const Sizes& sizes : std::vector<Sizes>{{0, 2, 3, 4},
                                               {1, 1, 1, 1},
                                               {1, 20, 512, 64},
                                               {3, 1, 1000, 70},
                                               {7, 3, 17, 33},
                                               {9, 2, 1, 2100},
                                               {70, 5, 8, 3}}) {
    for (const Form form : kForms) add_concat(cases, sizes, form);
  }
  for (const DType dtype : numeric_types()) {
    add_head_matmul(cases, dtype, {1, 3, 64, 70}, Form::kSliced);
    add_head_matmul(cases, dtype, {11, 2, 21, 33}, Form::kPlain);
  }
  add_head_matmul(cases, DType::kF16, {0, 2, 16, 5}, Form::kPlain);
  add_head_matmul(cases, DType::kQ8_0, {40, 1, 48, 192}, Form::kPermuted);
  for (const Sizes& sizes : std::vector<Sizes>{
           {0, 2, 2, 1}, {1, 1, 2, 1}, {1, 8, 32, 4}, {5, 3, 3, 3}, {9, 7, 5, 2}, {3, 300, 2, 77}})
    add_top_groups(cases, sizes);
}

}  // namespace keel::conformance
