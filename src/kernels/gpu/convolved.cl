// The queries, keys or values of recurrence.cl, which may first pass through a causal convolution and SiLU.
#include "kernels/gpu/combine.cl"
#include "kernels/gpu/state_slots.cl"

/// An operand that came with a Strip.
STRUCT(Rows) {
  Pointer data;
  U32 outer;
  U32 inner;
};

DEVICE Rows rows_in(Pointer base, Strip strip) {
  const Rows rows = {offset_by(base, strip.offset), strip.outer, strip.inner};
  return rows;
}
#define ROWS(name) rows_in(name, name##_strip)

DEVICE bool has_rows(Rows rows) { return rows.inner != kAbsentStride; }
DEVICE U32 index_in(Rows rows, U32 outer, U32 inner, U32 column) { return outer * rows.outer + inner * rows.inner + column; }
DEVICE float value_in(Rows rows, U32 outer, U32 inner, U32 column) {
  return load_float(rows.data, index_in(rows, outer, inner, column));
}

/// One head. Without filters, its values are those of x.
STRUCT(Source) {
  Rows x;
  Rows filters;
  Rows bias;
  Rows state;
  U32 head;
  U32 size;
  U32 kept;  ///< The inputs in a slot of the state.
};

DEVICE Source source_of(Pointer base, View x, Rows filters, Rows bias, Rows state, U32 head, U32 taps) {
  const Rows rows = {data_of(base, x), x.strides[1], x.strides[2]};
  const Source source = {rows, filters, bias, state, head, x.shape[3], taps - 1};
  return source;
}

/// Several groups may share a head, so this reads the state as it was before the run, and takes later inputs from x.
DEVICE float source_value(Source source, Pointer order, U32 token, U32 channel) {
  const float x = value_in(source.x, token, source.head, channel);
  if (!has_rows(source.filters)) return x;
  U32 tap = source.kept;
  float sum = value_in(source.filters, tap, source.head, channel) * x;
  for (; tap > 0 && order_of(order, token, kOrderProducer) != token; --tap) {
    token = order_of(order, token, kOrderProducer);
    sum += value_in(source.filters, tap - 1, source.head, channel) * value_in(source.x, token, source.head, channel);
  }
  const U32 slot = order_of(order, token, kOrderSource);
  for (U32 place = source.kept - 1; tap > 0; --tap, --place) {
    sum += value_in(source.filters, tap - 1, source.head, channel) *
           value_in(source.state, slot, source.head, place * source.size + channel);
  }
  return silu(has_rows(source.bias) ? sum + value_in(source.bias, 0, source.head, channel) : sum);
}

/// Moves the tokens' inputs into the state, once no group needs the old one.
DEVICE void advance_source(Source source, Pointer order, TokenShare share) {
  FOR_TASKS(channel, has_rows(source.filters) ? source.size : 0) {
    for (U32 token = share.begin; token < share.end; ++token) {
      const U32 from = index_in(source.state, order_of(order, token, kOrderSource), source.head, channel);
      const U32 to = index_in(source.state, order_of(order, token, kOrderDestination), source.head, channel);
      for (U32 place = 1; place < source.kept; ++place)
        store_float(source.state.data, to + (place - 1) * source.size, load_float(source.state.data, from + place * source.size));
      store_float(source.state.data, to + (source.kept - 1) * source.size, value_in(source.x, token, source.head, channel));
    }
  }
}
