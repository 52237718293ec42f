// The slots of a recurrent state that the tokens read and write, and how order_tokens.cl has dealt the tokens out.
#ifndef KEEL_STATE_SLOTS_CL
#define KEEL_STATE_SLOTS_CL
#include "kernels/gpu/views.cl"

// The order has a row for each token and one more, with these words.
CONSTANT(kOrderSource, 0);
CONSTANT(kOrderDestination, 1);
CONSTANT(kOrderProducer, 2);  ///< The last earlier token that writes this one's source, or else the token itself.
CONSTANT(kOrderCut, 3);       ///< The first token, from this one on, that starts an independent run of tokens.
CONSTANT(kOrderWords, 4);

DEVICE U32 order_of(Pointer order, U32 token, U32 which) { return load_word(order, token * kOrderWords + which); }

/// Tokens that neither write a slot of any other token nor read one that another writes.
STRUCT(TokenShare) {
  U32 begin;
  U32 end;
};

DEVICE U32 share_count(U32 tokens) { return smaller(tokens, kMostStateShares); }

DEVICE TokenShare token_share(Pointer order, U32 tokens, U32 share) {
  const U32 each = ceil_div(tokens, share_count(tokens));
  const TokenShare own = {order_of(order, smaller(share * each, tokens), kOrderCut),
                          order_of(order, smaller((share + 1) * each, tokens), kOrderCut)};
  return own;
}

#endif
