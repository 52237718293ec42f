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

Value Scope::value_of(std::size_t write) {
  const std::optional<PendingNorm> norm = writes_[write].norm;
  Value& value = writes_[write].value;
  if (!value && norm)
    value = builder_.rms_norm(norm->x, constant(1, writes_[write].layout.sizes[0]), norm->epsilon);
  return value;
}

// In a buffer that the graph writes to, a leaf is most likely a value from another device, which changes each
// time.
bool Scope::is_weight(const Source& source, Purpose purpose) const {
  if (!source.leaf || source.leaf->type == Layout::kI64 || description_.writes(source.leaf->range()))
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
  return strided_view(builder_, known->second.second, leaf.address, source.layout);
}

Result<Value> Scope::read(const Source& source, const Shape& shape, Purpose purpose) {
  const Layout& layout = source.layout;
  if (layout.type == Layout::kI64)
    return Status(StatusCode::kUnsupported, "I64 is only for the indices of SET_ROWS");
  std::optional<Value> view;
  if (!is_untouched(layout.range())) {
    const Write* write = holder(layout.range());
    if (write != nullptr)
      view = strided_view(builder_, value_of(write - writes_.data()), write->layout.address, layout);
    if (!view) return needs_memory();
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

Result<Value> Scope::state(const Layout& layout) {
  const std::int64_t row_size = layout.sizes[0];
  TensorType type{layout.dtype(), {layout.count() / row_size, row_size}};
  // With its heads apart, a device can lay a cache out for attention.
  if (const Layout* heads = description_.attended_in(layout.range());
      heads != nullptr && heads->type == layout.type && heads->sizes[0] * heads->sizes[2] == row_size)
    type.shape = {type.shape[0], heads->sizes[2], heads->sizes[0]};
  if (is_untouched(layout.range())) return builder_.state(declare(layout.address), type);
  const Write* write = holder(layout.range());
  if (write != nullptr && write->is_state && write->layout == layout) return write->value;
  return needs_memory();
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
