#pragma once

#include <array>
#include <vector>

#include "conformance/scenario.h"

namespace keel::conformance {

using GraphCases = std::vector<GraphCase>;

/// Every op, on every type that it takes, in awkward shapes. Names are "op/type/details".
GraphCases op_cases();

/// The op cases; some of them replayed, and some in an arena; ops on views; groups of ops that a device
/// may fuse; and random graphs.
GraphCases graph_cases();

// Their parts, and what they share.
void add_rowwise_cases(GraphCases& cases);
void add_matmul_cases(GraphCases& cases);
void add_indexing_cases(GraphCases& cases);
void add_attention_cases(GraphCases& cases);
void add_expert_cases(GraphCases& cases);
void add_recurrent_cases(GraphCases& cases);
void add_head_cases(GraphCases& cases);
void add_sparse_cases(GraphCases& cases);
void add_view_cases(GraphCases& cases);
void add_fusion_cases(GraphCases& cases);
void add_layer_cases(GraphCases& cases);
/// These have the sizes of real models, and are not among `graph_cases`.
void add_large_cases(GraphCases& cases);

using Sizes = std::vector<std::int64_t>;

inline constexpr double kExact = 0;
/// A few F32 operations, with the approximate exp, division and square root of GPUs.
inline constexpr double kF32Tolerance = 1e-5;
/// A sum of up to some thousands of F32 products, in any order.
inline constexpr double kSumTolerance = 5e-5;
/// Rounding to Q8_0 may go either way near a tie, where division is approximate: a little over one code.
inline constexpr double kCodeTolerance = 1.0 / 120;
/// What rounding a matmul's x to the weight's precision may cost: about eight standard deviations.
double rounding_tolerance(DType weights);
/// What a device with the property `matmul_bits` may lose in a graph with a matmul: 16 times its largest
/// relative rounding error. Fewer bits than BF16's 8 are not believed. For any other device or graph, 0.
double narrow_format_tolerance(const DeviceInfo& device, const Graph& graph);

inline constexpr std::array kForms = {Form::kPlain, Form::kSliced, Form::kPermuted};
inline constexpr std::array kFloatTypes = {DType::kF32, DType::kF16, DType::kBF16};
inline constexpr std::array kCacheTypes = {DType::kF32, DType::kF16, DType::kBF16, DType::kQ8_0};

/// Every type but I32.
std::vector<DType> numeric_types();
/// A weight [rows, depth] that keeps the magnitude of what it multiplies.
Value random_matrix(ScenarioBuilder& b, DType dtype, std::int64_t rows, std::int64_t depth);
/// An F32 weight [size].
Value random_vector(ScenarioBuilder& b, std::int64_t size);
/// A parameter of small whole numbers, whose sums and products are exact on any device, and often equal.
Value whole_numbers(ScenarioBuilder& b, Op role, const TensorType& type, Extent extent = {});
/// One I32 for each token: 0, 1, 2 and so on.
Value counting(ScenarioBuilder& b, ScenarioBuilder::Tokens tokens);
/// I32 [tokens, 2], where token t sees the slots up to t.
Value causal_ranges(ScenarioBuilder& b, ScenarioBuilder::Tokens tokens);
std::string_view to_string(Form form);
/// "3x5x7"
std::string to_string(const Sizes& sizes);

}  // namespace keel::conformance
