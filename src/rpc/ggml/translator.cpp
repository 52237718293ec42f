#include "rpc/ggml/translator.h"

#include <cmath>

#include "base/byte_order.h"

namespace keel::worker::ggml {

Value Translator::indices(const std::string& name, std::int64_t count,
                          const std::function<std::int64_t(std::int64_t)>& index_of) {
  const auto fill = [=](Memory& /*memory*/, std::byte* values) {
    for (std::int64_t i = 0; i < count; ++i) store(values + 4 * i, static_cast<std::int32_t>(index_of(i)));
    return Status();
  };
  return scope.input(fmt::format("{} of {}", count, name), {{DType::kI32, {count}}, fill, true});
}

Value Translator::repeated(Value value, int axis, std::int64_t size) {
  const std::int64_t period = b().type(value).shape[axis];
  if (!value || period == size) return value;
  std::array order = {0, 1, 2, 3};
  std::swap(order[0], order.at(axis));
  const Value rounds =
      indices(fmt::format("modulo {}", period), size, [=](std::int64_t i) { return i % period; });
  return b().permute(b().gather_rows(b().permute(value, order), rounds), order);
}

Value Translator::minimum(Value x, float limit) {
  if (limit == INFINITY) return x;
  return b().scale(b().maximum(b().scale(x, -1), scope.constant(-limit)), -1);
}

Value Translator::clamped(Value x, float low, float high) {
  const Value capped = minimum(x, high);
  return b().maximum(capped, scope.constant(low));
}

}  // namespace keel::worker::ggml
