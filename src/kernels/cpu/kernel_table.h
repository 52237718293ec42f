#pragma once

#include <cstddef>
#include <cstdint>

#include "keel/graph/graph.h"
#include "keel/tensor/dtype.h"

// The CPU kernels of one instruction set. They are single-threaded and allocate nothing, and the
// bits of a result never depend on how the work is divided among calls or what else is in a batch.

namespace keel::kernels {

/// out[token][row] = activations[token] . weights[row], for a part of the rows.
struct MatMulWork {
  const std::byte* panels;  ///< See PanelLayout.
  std::int64_t rows;
  std::int64_t depth;
  /// The part, counted in rows. The rows are cut into `streams(tokens)` equal runs of panels, and the part is
  /// taken evenly from each. It starts on a multiple of `rows_per_tile`, or for one token of its streams'
  /// panels.
  std::int64_t begin;
  std::int64_t end;
  const std::byte* activations;  ///< From `prepare`.
  std::int64_t tokens;
  float* out;
  std::int64_t out_stride;  ///< From one token's results to the next one's.
  std::byte* scratch;       ///< `scratch_bytes`, 64-byte aligned.
};

struct MatMulKernels {
  /// Converts row `token` of `tokens` into its places in `activations`, which is 64-byte aligned.
  /// Weight types that have the same function can share the result.
  void (*prepare)(const float* row, std::int64_t depth, std::int64_t token, std::int64_t tokens,
                  std::byte* activations);
  int block_values;
  std::size_t prepared_block_bytes;  ///< For each block of a token, whole or not.
  int spare_blocks;                  ///< Read past the last of them, and ignored.
  void (*multiply)(const MatMulWork& work);
  std::size_t scratch_bytes;
  int (*streams)(std::int64_t tokens);
  int rows_per_tile;
  /// Whether it holds F16, BF16 or FP8 weights in fixed point, which is accurate only if their columns are
  /// balanced.
  bool is_fixed_point = false;

  [[gnu::always_inline]] std::size_t prepared_bytes(std::int64_t depth, std::int64_t tokens) const {
    return static_cast<std::size_t>((depth + block_values - 1) / block_values * tokens + spare_blocks) *
           prepared_block_bytes;
  }
};

/// One query head against one segment of the cache.
struct AttentionRow {
  const float* query;  ///< Already scaled.
  std::int32_t begin;  ///< The slots that it sees, within the segment; not empty.
  std::int32_t end;
  /// Results: the largest score, the sum of e^(score - max), and the values summed with those weights
  /// (64-byte aligned, and as long as the padded values).
  float max;
  float sum;
  float* accumulator;
  const std::uint16_t* mask = nullptr;  ///< If set, F16 numbers to add to the scores from `begin` on.
};

struct CacheSegment {
  const std::byte* data;  ///< See SegmentLayout.
  DType dtype;
  std::int64_t head_size;
};

inline constexpr std::size_t kAttentionScratchBytes = std::size_t{128} << 10;

struct AttentionWork {
  CacheSegment keys;
  CacheSegment values;  ///< If it has the data of the keys, each value is the start of its key, as in MLA.
  AttentionRow* rows;
  std::int64_t row_count;
  std::byte* scratch;  ///< `kAttentionScratchBytes`, 64-byte aligned.
};

/// The most heads in a ListedRows.
inline constexpr std::int64_t kListedHeads = 4;

/// A product of a few heads with rows that lie anywhere, such as the chosen slots of sparse attention.
struct ListedRows {
  const std::byte* const* rows;  ///< Each has `size` elements.
  std::int64_t count;
  bool is_f16;  ///< Otherwise they are F32.
  std::int64_t size;
  std::int64_t heads;
  float* vectors;  ///< [heads][size]
  float* numbers;  ///< [heads][stride], with one for each row.
  std::int64_t stride;
};

/// One token of `GraphBuilder::causal_conv`, for `size` channels.
struct ConvolutionWork {
  const float* x;
  const float* filters;  ///< [taps][size]
  std::int64_t taps;
  std::int64_t size;
  const float* from;  ///< [taps - 1][size]: the earlier inputs.
  float* to;          ///< The same after this token. It may be `from`.
  float* out;
};

struct DeltaRuleToken {
  const float* query;
  const float* key;
  const float* value;
  float decay;
  float beta;
  float* out;
};

inline constexpr std::int64_t kMostStripColumns = 64;

/// Successive tokens of `GraphBuilder::gated_delta_rule` or `selective_scan`, for one head.
struct DeltaRuleWork {
  const float* from;  ///< [key_size][value_size]: the state before the first token.
  float* to;          ///< The state after the last. It may be `from`.
  std::int64_t key_size;
  std::int64_t value_size;
  const DeltaRuleToken* tokens;
  std::int64_t token_count;
  float scale;
  float* scratch;  ///< key_size * kMostStripColumns floats.
};

struct KernelTable {
  int lanes;  ///< Floats in a vector.

  /// Requires `is_weight_type(weights)`.
  const MatMulKernels& (*matmul)(DType weights);
  /// For F16, BF16 and FP8, the kernels that multiply in F32.
  const MatMulKernels& (*float_matmul)(DType weights);

  void (*attend)(const AttentionWork& work);
  /// Sets each number to the dot product of its head's vector and its row.
  void (*dot_rows)(const ListedRows& work);
  /// Adds each row, times its number, to the head's vector.
  void (*add_rows)(const ListedRows& work);
  void (*convolve)(const ConvolutionWork& work);
  void (*delta_rule)(const DeltaRuleWork& work);
  void (*selective_scan)(const DeltaRuleWork& work);

  // On `size` consecutive floats. `out` may be the first operand.
  void (*add)(const float* a, const float* b, float* out, std::int64_t size);
  void (*mul)(const float* a, const float* b, float* out, std::int64_t size);
  void (*scale)(const float* x, float factor, float* out, std::int64_t size);
  /// a * a_factor + b * b_factor.
  void (*blend)(const float* a, float a_factor, const float* b, float b_factor, float* out,
                std::int64_t size);
  void (*sigmoid)(const float* x, float* out, std::int64_t size);
  void (*soft_cap)(const float* x, float limit, float* out, std::int64_t size);
  void (*squared_relu)(const float* x, float* out, std::int64_t size);
  void (*gelu_erf)(const float* x, float* out, std::int64_t size);
  /// e^(x - max), for x <= max.
  void (*exp_below)(const float* x, float max, float* out, std::int64_t size);
  /// activation(x), times `up` unless that is null.
  void (*activate)(Activation activation, const float* x, const float* up, float* out, std::int64_t size);
  /// As `GraphBuilder::clamped_gated`.
  void (*clamp_and_gate)(const float* gate, const float* up, float scale, float limit, float* out,
                         std::int64_t size);
  /// A layer norm, or with a null bias an RMS norm.
  void (*normalize)(const float* x, const float* weight, const float* bias, float epsilon, float* out,
                    std::int64_t size);
  /// x * cosines + partner * sines, where each value's partner is the other of its pair. `out` must
  /// not be x.
  void (*rotate)(RopePairing pairing, const float* x, const float* cosines, const float* sines, float* out,
                 std::int64_t size);
  /// As `GraphBuilder::hadamard`.
  void (*hadamard)(const float* x, std::int64_t count, float* out, std::int64_t size);
  void (*to_f16)(const float* x, std::uint16_t* out, std::int64_t size);
};

}  // namespace keel::kernels
