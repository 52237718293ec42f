#include "rpc/ggml/scope.h"

#include <algorithm>

#include "base/errors.h"
#include "rpc/ggml/strided_view.h"

namespace keel::worker::ggml {
namespace {

Status needs_memory() { return {kNeedsMemory, "it depends on memory"}; }

std::vector<std::int64_t> long_axes(const Shape& shape) {
  std::vector<std::int64_t> sizes(shape.begin(), shape.end());
  std::erase(sizes, 1);
  return sizes;
}

}  // namespace

std::string key_of(const Layout& layout) { return {reinterpret_cast<const char*>(&layout), sizeof layout}; }

Scope::Pieces::const_iterator Scope::first_piece(Range range) const {
  const auto after = pieces_.upper_bound(range.begin);
  if (after != pieces_.begin() && std::prev(after)->second.end > range.begin) return std::prev(after);
  return after != pieces_.end() && after->first < range.end ? after : pieces_.end();
}

bool Scope::is_untouched(Range range) const { return first_piece(range) == pieces_.end(); }

const Scope::Write* Scope::holder(Range range) const {
  const auto piece = first_piece(range);
  if (piece == pieces_.end() || !Range{piece->first, piece->second.end}.contains(range)) return nullptr;
  return &writes_[piece->second.write];
}

void Scope::declare_state(const Layout& cache, const TensorType& type) {
  write({.layout = cache,
         .value = builder_.state(declare(cache.address), type),
         .is_state = true,
         .is_in_memory = true});
}

// A layer that shares another's keys may be in a graph that only reads them.
const Scope::Write* Scope::holder(const Source& source) {
  if (source.leaf && is_untouched(source.leaf->range())) {
    const Range range = source.leaf->range();
    const std::optional<TensorType> type =
        description_.writes(range) ? description_.cache_type(*source.leaf) : memory_.state_type(range);
    if (type && type->dtype == source.leaf->dtype()) declare_state(*source.leaf, *type);
  }
  return holder(source.layout.range());
}

Value Scope::value_of(std::size_t write) {
  const std::optional<PendingNorm> norm = writes_[write].norm;
  Value& value = writes_[write].value;
  if (!value && norm)
    value = builder_.rms_norm(norm->x, constant(1, writes_[write].layout.sizes[0]), norm->epsilon);
  if (!value && writes_[write].transposed)
    value = builder_.cast(builder_.permute(writes_[write].transposed, {0, 2, 1}), DType::kF32);
  return value;
}

// Equal views are one value, which lets a device share work.
std::optional<Value> Scope::cached_view(Value whole, std::uint64_t address, const Layout& part) {
  if (!whole) return whole;
  const auto [known, is_new] = views_.try_emplace({whole.id, address, part});
  if (is_new) known->second = strided_view(builder_, whole, address, part);
  return known->second;
}

std::optional<Value> Scope::view_of(std::size_t write, const Layout& part) {
  const Layout& whole = writes_[write].layout;
  const std::uint64_t first = (part.address - whole.address) / sizeof(float);
  Layout columns = whole;
  columns.address += first * sizeof(float);
  columns.sizes[0] = part.sizes[0];
  if (!writes_[write].transposed || columns != part) return cached_view(value_of(write), whole.address, part);
  const Value slice =
      builder_.slice(writes_[write].transposed, 1, static_cast<std::int64_t>(first), part.sizes[0]);
  return builder_.cast(builder_.permute(slice, {0, 2, 1}), DType::kF32);
}

// In a buffer that the graph writes to, a leaf is most likely a value from another device, which changes each
// time.
bool Scope::is_weight(const Source& source, Purpose purpose) const {
  if (!source.leaf || source.leaf->type == Layout::kI64 || description_.writes(source.leaf->range()) ||
      memory_.keeps_changing(source.leaf->address))
    return false;
  const std::uint64_t handle = source.leaf->address >> Memory::kAddressBits;
  return purpose == Purpose::kMatrix ||
         !description_.writes({Memory::base_of(handle), Memory::base_of(handle + 1)});
}

std::string Scope::declare(std::uint64_t address) {
  return addresses_.emplace(fmt::format("the tensor at {:#x}", address), address).first->first;
}

std::optional<Value> Scope::weight_view(const Source& source) {
  const Layout& leaf = *source.leaf;
  auto known = weights_.lower_bound(leaf.range().end);
  if (known != weights_.begin() && std::prev(known)->second.first.range().end > leaf.address) {
    --known;
  } else {
    const Value weight = builder_.weight(declare(leaf.address), {leaf.dtype(), leaf.shape()});
    known = weights_.emplace(leaf.address, std::pair(leaf, weight)).first;
  }
  if (known->second.first != leaf) return std::nullopt;  // Two leaves overlap.
  return cached_view(known->second.second, leaf.address, source.layout);
}

Result<Value> Scope::read(const Source& source, const Shape& shape, Purpose purpose) {
  const Layout& layout = source.layout;
  if (layout.type == Layout::kI64)
    return Status(StatusCode::kUnsupported, "I64 is only for the indices of SET_ROWS");
  std::optional<Value> view;
  if (const Write* write = holder(source)) {
    view = view_of(write - writes_.data(), layout);
    if (!view && !write->is_in_memory) return needs_memory();
  } else if (!is_untouched(layout.range())) {
    return needs_memory();
  } else if (is_weight(source, purpose)) {
    view = weight_view(source);
  }
  if (!view) {
    const auto fill = [layout](Memory& memory, std::byte* values) { return memory.read(layout, values); };
    return reshaped(input(key_of(layout), {{layout.dtype(), layout.shape()}, fill}), shape);
  }
  if (!layout.is_dense() && long_axes(builder_.type(*view).shape) != long_axes(shape))
    view = builder_.cast(*view, is_quantized(layout.dtype()) ? DType::kF32 : layout.dtype());
  return reshaped(*view, shape);
}

Result<Value> Scope::floats(const Source& source, const Shape& shape) {
  KEEL_ASSIGN(const Value value, read(source, shape));
  return builder_.type(value).dtype == DType::kF32 ? value : builder_.cast(value, DType::kF32);
}

Value Scope::reshaped(Value value, const Shape& shape) {
  if (builder_.type(value).shape == shape) return value;
  Value& known = reshapes_[{value.id, {shape.begin(), shape.end()}}];
  if (!known) known = builder_.reshape(value, shape);
  return known;
}

Result<Layout> Scope::on_host(const Source& source) const {
  if (is_untouched(source.layout.range())) return source.layout;
  const Write* write = holder(source.layout.range());
  if (write != nullptr && write->converted_from && write->layout == source.layout)
    return *write->converted_from;
  return needs_memory();
}

Value Scope::input(const std::string& key, Translation::Input input) {
  const auto [known, is_new] = known_inputs_.try_emplace(key);
  if (!is_new) return known->second;
  known->second = builder_.input(fmt::format("input {}", inputs_.size()), input.type);
  inputs_.push_back(std::move(input));
  return known->second;
}

Value Scope::constant(float value, std::int64_t count) {
  const auto fill = [=](Memory& /*memory*/, std::byte* values) {
    std::fill_n(reinterpret_cast<float*>(values), count, value);
    return Status();
  };
  return input(fmt::format("{} times {}", count, value), {{DType::kF32, {count}}, fill, true});
}

Status Scope::check_writable(const Layout& layout) const {
  const Range range = layout.range();
  for (auto piece = first_piece(range); piece != pieces_.end() && piece->first < range.end; ++piece) {
    if (writes_[piece->second.write].is_state) return needs_memory();
  }
  return {};
}

void Scope::cut_at(std::uint64_t address) {
  const auto piece = first_piece({address, address + 1});
  if (piece == pieces_.end() || piece->first == address) return;
  pieces_[address] = piece->second;
  pieces_[piece->first].end = address;
}

void Scope::write(const Write& write) {
  writes_.push_back(write);
  if (!write.layout.is_dense()) return;  // It ends the translation, and is stored last.
  const Range range = write.layout.range();
  cut_at(range.begin);
  cut_at(range.end);
  pieces_.erase(pieces_.lower_bound(range.begin), pieces_.lower_bound(range.end));
  pieces_[range.begin] = {range.end, writes_.size() - 1};
}

Result<Value> Scope::state(const Layout& cache) {
  if (const std::optional<TensorType> type = description_.cache_type(cache);
      type && is_untouched(cache.range()))
    declare_state(cache, *type);
  const Write* write = holder(cache.range());
  if (write != nullptr && write->is_state && write->layout == cache) return write->value;
  return needs_memory();
}

Value& Scope::scratch(const Shape& shape) {
  const std::string name = "scratch " + to_string(shape);
  Value& state = scratch_[name];
  if (!state) state = builder_.state(name, {DType::kF32, shape});
  return state;
}

Result<Translation> Scope::finish(std::size_t end) && {
  std::map<std::size_t, std::vector<Range>> survivors;
  for (const auto& [begin, piece] : pieces_) {
    if (!writes_[piece.write].is_state) survivors[piece.write].push_back({begin, piece.end});
  }
  if (!writes_.empty() && !writes_.back().layout.is_dense()) survivors[writes_.size() - 1] = {};
  std::vector<Value> values;
  std::vector<Translation::Output> outputs;
  for (auto& [write, ranges] : survivors) {
    values.push_back(value_of(write));
    outputs.push_back({writes_[write].layout, std::move(ranges)});
  }
  KEEL_ASSIGN(Graph graph, builder_.build(values));
  return Translation{std::move(graph), std::move(inputs_), std::move(outputs), std::move(addresses_), end};
}

}  // namespace keel::worker::ggml
