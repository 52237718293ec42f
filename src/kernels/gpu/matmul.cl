// result = a x b for many contiguous rows of a, and weights b in panels. A group takes a tile of the
// result, and decodes each slice of its weights once, into local memory. The slices are summed in the
// order of matvec.cl, so both give the same bits.
#include "kernels/gpu/decoders.cl"

#define ACROSS (kTileRows / VECTOR)
#define OWN_TOKENS 8  // A task is VECTOR rows by this many tokens.
#define OWN_TASKS (ACROSS * (kTileTokens / OWN_TOKENS) / GROUP)
#define X_PITCH (kSlice + 1)  // Keeps the tokens of neighbouring tasks in different banks.
#define FOR_OWN(own, t)                            \
  UNROLL for (U32 own = 0; own < OWN_TASKS; ++own) \
  UNROLL for (U32 t = 0; t < OWN_TOKENS; ++t)

DEVICE void load_weights(IN_LOCAL Floats* tile, GLOBAL const U8* buffer, View view, U32 tile_row,
                         U32 column) {
  FOR_TASKS(task, ACROSS * kSlice / 4) {
    const U32 row = tile_row + task % ACROSS * VECTOR;
    const U32 i = task / ACROSS * 4;
    const Block block =
        block_in_panels(buffer, view, row < view.first_row + view.shape[2] ? row : tile_row, column);
    const U32 in_block = column % BLOCK_VALUES + i;
    const Quad quad = decode(block, scales_of(block, in_block), in_block);
    UNROLL for (U32 next = 0; next < 4; ++next) {
      const bool present = WHOLE_SLICES || column + i + next < view.shape[3];
      tile[(i + next) * ACROSS + task % ACROSS] = present ? quad.values[next] : FLOATS(0);
    }
  }
}

/// Fills whole tasks' worth of tokens, with zeros where there is no value.
DEVICE void load_tokens(IN_LOCAL float* tile, GLOBAL const float* x, U32 tokens, U32 depth, U32 column) {
  FOR_TASKS(task, ceil_div(tokens, OWN_TOKENS) * OWN_TOKENS * (kSlice / VECTOR)) {
    const U32 token = task / (kSlice / VECTOR);
    const U32 i = task % (kSlice / VECTOR) * VECTOR;
    GLOBAL const float* from = x + token * depth + column + i;
    IN_LOCAL float* to = tile + token * X_PITCH + i;
    if (token < tokens && column + i + VECTOR <= depth) {
      STORE_LANES(LOAD_LANES(from), to);
    } else {
      UNROLL for (U32 next = 0; next < VECTOR; ++next) {
        to[next] = !WHOLE_SLICES && token < tokens && column + i + next < depth ? from[next] : 0;
      }
    }
  }
}

/// `first` is the row of the first lane. It wraps around before the weight's first row.
DEVICE void store_rows(GLOBAL float* out, Floats sums, U32 first, U32 rows) {
  if (first < rows && first + VECTOR <= rows) {
    STORE_LANES(sums, out + first);
    return;
  }
  float lanes[VECTOR];
  STORE_LANES(sums, lanes);
  for (U32 lane = 0; lane < VECTOR; ++lane) {
    if (first + lane < rows) out[first + lane] = lanes[lane];
  }
}

KERNEL(matmul) {
  LOCAL Floats weights[kSlice * ACROSS];
  LOCAL float xs[kTileTokens * X_PITCH];
  const U32 token_tiles = ceil_div(row_count(args.a), kTileTokens);
  const U32 first_token = GROUP_ID % token_tiles * kTileTokens;
  const U32 tokens = smaller(row_count(args.a) - first_token, kTileTokens);
  const U32 tile_row = args.b.first_row / kPanelRows * kPanelRows + GROUP_ID / token_tiles * kTileRows;
  const U32 rows = args.b.shape[2];
  const U32 depth = args.b.shape[3];

  Floats sums[OWN_TASKS][OWN_TOKENS];
  Floats totals[OWN_TASKS][OWN_TOKENS];
  FOR_OWN(own, t) sums[own][t] = totals[own][t] = FLOATS(0);

  U32 column = 0;
  for (U32 left = ceil_div(depth, kSlice); left > 0; --left) {
    load_weights(weights, b, args.b, tile_row, column);
    load_tokens(xs, floats_in(a, args.a) + first_token * depth, tokens, depth, column);
    BARRIER();
    UNROLL for (U32 own = 0; own < OWN_TASKS; ++own) {
      const U32 task = own * GROUP + LOCAL_ID;
      const U32 token = task / ACROSS * OWN_TOKENS;
      IN_LOCAL const Floats* weight = weights + task % ACROSS;
      IN_LOCAL const float* x = xs + token * X_PITCH;
      for (U32 i = 0; token < tokens && i < kSlice; ++i, weight += ACROSS, ++x) {
        UNROLL for (U32 t = 0; t < OWN_TOKENS; ++t) {
          sums[own][t] = MULTIPLY_ADD(*weight, FLOATS(x[t * X_PITCH]), sums[own][t]);
        }
      }
    }
    column += kSumParts * kSlice;
    if (column >= depth) {  // On to the next part.
      column = column % (kSumParts * kSlice) + kSlice;
      FOR_OWN(own, t) {
        totals[own][t] += sums[own][t];
        sums[own][t] = FLOATS(0);
      }
    }
    BARRIER();
  }

  FOR_OWN(own, t) {
    const U32 task = own * GROUP + LOCAL_ID;
    const U32 token = task / ACROSS * OWN_TOKENS + t;
    if (token < tokens) {
      store_rows(floats_out(result, args.result) + (first_token + token) * rows, totals[own][t],
                 tile_row + task % ACROSS * VECTOR - args.b.first_row, rows);
    }
  }
}
