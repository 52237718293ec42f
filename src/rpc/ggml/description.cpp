#include "rpc/ggml/description.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "base/byte_order.h"
#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/cause.h"
#include "rpc/ggml/ops.h"

namespace keel::worker::ggml {
namespace {

/// The largest size of an entry such that the whole is made of entries, and so is each row of the part.
std::uint64_t entry_bytes_for(const Layout& part, const Layout& whole) {
  std::uint64_t bytes =
      std::gcd(std::gcd(whole.dense_bytes(), part.row_bytes()), part.address - whole.address);
  for (int axis = 1; axis < 4; ++axis) {
    if (part.sizes[axis] > 1) bytes = std::gcd(bytes, part.strides[axis]);
  }
  return bytes;
}

/// The records of a graph, by id.
class Records {
 public:
  Records(const Memory& memory, std::size_t count) : memory_(memory) { bytes_.reserve(count); }

  Status add(const std::byte* bytes) {
    const auto id = load<std::uint64_t>(bytes);
    return id != 0 && bytes_.emplace(id, bytes).second
               ? Status()
               : error(kInvalid, "the tensor id {} is 0, or repeats", id);
  }

  Result<Record> find(std::uint64_t id) const {
    const auto found = bytes_.find(id);
    if (found == bytes_.end()) return error(kInvalid, "the graph has no tensor with the id {}", id);
    return Record::parse(found->second);
  }

  /// The whole tensor, as `Source::leaf` defines it.
  Result<std::optional<Layout>> leaf_of(const Record& record) const {
    KEEL_ASSIGN(const Record root, record.viewed != 0 ? find(record.viewed) : record);
    const bool is_leaf = root.op == 0 && (root.flags & Record::kInputFlag) == 0 && memory_.check(root).ok() &&
                         root.layout.range().contains(record.layout.range()) && root.layout.is_dense();
    return is_leaf ? std::optional(root.layout) : std::nullopt;
  }

  Result<Source> source(std::uint64_t id) const {
    KEEL_ASSIGN(const Record record, find(id));
    KEEL_TRY(memory_.check(record));
    if (record.layout.range().size() == 0)
      return error(kInvalid, "its source '{}' is empty", printable(record.name));
    KEEL_ASSIGN(const std::optional<Layout> leaf, leaf_of(record));
    return Source{record.layout, leaf};
  }

  /// SET_ROWS writes keys and values. CPY and FILL write recurrent states, and a context shift copies to
  /// Q8_0.
  Result<std::optional<Layout>> cache_of(const Record& node, std::string_view op) const {
    const Layout& part = node.layout;
    const DType dtype = part.dtype();
    const bool is_quantizing = op == "CPY" && dtype == DType::kQ8_0;
    const bool sets_rows = op == "SET_ROWS" && (is_float(dtype) || dtype == DType::kQ8_0);
    const bool sets_state = (op == "CPY" || op == "FILL") && dtype == DType::kF32 && node.viewed != 0;
    if (!is_quantizing && !sets_rows && !sets_state) return std::optional<Layout>();
    KEEL_ASSIGN(std::optional<Layout> whole, leaf_of(node));
    if (node.viewed == 0 && part.is_dense()) whole = part;
    const bool fits = whole && whole->type == part.type && part.has_dense_rows() &&
                      entry_bytes_for(part, *whole) % part.block_bytes() == 0;
    return fits ? whole : std::nullopt;
  }

  bool is_empty(std::uint64_t id) const {
    const Result<Record> record = find(id);
    return record.ok() && std::ranges::count(record->layout.sizes, 0) > 0;
  }

  Status complete(const Record& node, Step& step) const {
    KEEL_TRY(memory_.check(node));
    KEEL_ASSIGN(step.cache, cache_of(node, step.op));
    for (std::size_t i = 0; i < node.sources.size(); ++i) {
      if (node.sources[i] == 0) continue;
      if (i >= step.sources.size())
        return error(StatusCode::kUnsupported, "Keel does not know its source {}", i);
      KEEL_ASSIGN(step.sources[i], source(node.sources[i]));
    }
    return {};
  }

 private:
  const Memory& memory_;
  std::unordered_map<std::uint64_t, const std::byte*> bytes_;
};

bool has_work(const Record& node, std::string_view op) {
  constexpr std::array<std::string_view, 5> kIdle = {"NONE", "RESHAPE", "VIEW", "PERMUTE", "TRANSPOSE"};
  return (node.flags & Record::kComputeFlag) != 0 && std::ranges::count(node.layout.sizes, 0) == 0 &&
         std::ranges::count(kIdle, op) == 0;
}

template <class T>
void append_bytes(std::string& text, const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  text.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace

Result<Description> Description::parse(const Payload& payload, const Dialect& dialect, const Memory& memory) {
  const Status wrong_size(kInvalid, "the graph's counts do not match its size");
  const std::size_t header = dialect.has_graph_ids() ? 12 : 4;
  if (payload->size() < header + 8) return wrong_size;
  const std::span<const std::byte> body = std::span(*payload).subspan(header);
  const std::size_t nodes = load<std::uint32_t>(body.data());
  if (nodes > kMostNodes)
    return error(StatusCode::kOutOfRange, "a graph has at most {} nodes, not {}", kMostNodes, nodes);
  if (body.size() < 8 + 8 * nodes) return wrong_size;
  const std::size_t count = load<std::uint32_t>(&body[4 + 8 * nodes]);
  if (body.size() != 8 + 8 * nodes + count * Record::kBytes) return wrong_size;
  Records records(memory, count);
  for (std::size_t i = 0; i < count; ++i) KEEL_TRY(records.add(&body[8 + 8 * nodes + i * Record::kBytes]));

  Description graph;
  graph.payload_ = payload;
  graph.dialect_ = dialect;
  graph.device_ = load<std::uint32_t>(payload->data());
  if (dialect.has_graph_ids()) graph.id_ = load<std::uint64_t>(payload->data() + 4);
  append_bytes(graph.key_, graph.device_);
  for (std::size_t i = 0; i < nodes; ++i) {
    KEEL_ASSIGN(Record node, records.find(load<std::uint64_t>(&body[4 + 8 * i])));
    std::string_view op = dialect.op_name(node.op);
    // The result of SET_ROWS is its whole destination, so only its source shows that it is empty.
    if (!has_work(node, op) || (op == "SET_ROWS" && records.is_empty(node.sources[0]))) continue;
    if (op == "CONCAT" && (records.is_empty(node.sources[0]) || records.is_empty(node.sources[1]))) {
      if (records.is_empty(node.sources[0])) node.sources[0] = node.sources[1];
      node.sources[1] = node.parameters[0] = 0;
      op = "CONT";
    }
    Step step{.number = node.op,
              .op = op,
              .result = node.layout,
              .parameters = node.parameters,
              .name = std::string(node.name)};
    Status checked = is_accepted(op, dialect)
                         ? records.complete(node, step)
                         : Status(StatusCode::kUnsupported, "Keel does not have this op");
    if (checked.ok()) checked = check_arguments(step);
    if (!checked.ok()) return graph.blame(step, checked);
    graph.add(std::move(step));
  }
  return graph;
}

void Description::add(Step step) {
  append_bytes(key_, step.number);
  append_bytes(key_, step.result);
  append_bytes(key_, step.parameters);
  key_.push_back(static_cast<char>(step.cache.has_value()));
  if (step.cache) {
    append_bytes(key_, *step.cache);
    std::uint64_t& bytes = entry_bytes_[*step.cache];
    bytes = std::gcd(bytes, entry_bytes_for(step.result, *step.cache));
  }
  for (const std::optional<Source>& source : step.sources) {
    key_.push_back(static_cast<char>(source ? 1 + source->leaf.has_value() : 0));
    if (!source) continue;
    append_bytes(key_, source->layout);
    if (source->leaf) append_bytes(key_, *source->leaf);
  }
  for (const std::size_t cache : {1, 2}) {
    if (step.op == "FLASH_ATTN_EXT" && step.sources[cache])
      attended_.emplace(step.sources[cache]->layout.address, step.sources[cache]->layout);
  }
  Range range = step.result.range();
  auto next = written_.upper_bound(range.end);
  while (next != written_.begin() && std::prev(next)->second >= range.begin) {
    --next;
    range = {std::min(range.begin, next->first), std::max(range.end, next->second)};
    next = written_.erase(next);
  }
  written_.emplace_hint(next, range.begin, range.end);
  steps_.push_back(std::move(step));
}

bool Description::writes(Range range) const {
  const auto after = written_.lower_bound(range.end);
  return after != written_.begin() && std::prev(after)->second > range.begin;
}

std::optional<TensorType> Description::cache_type(const Layout& cache) const {
  const auto found = entry_bytes_.find(cache);
  if (found == entry_bytes_.end()) return std::nullopt;
  const auto size = static_cast<std::int64_t>(found->second / cache.block_bytes()) * cache.block_size();
  // With its heads apart, a device can lay a cache out for attention.
  if (const auto heads = attended_.lower_bound(cache.address);
      heads != attended_.end() && heads->first < cache.range().end && heads->second.type == cache.type &&
      heads->second.sizes[0] * heads->second.sizes[2] == size)
    return TensorType{cache.dtype(), {cache.count() / size, heads->second.sizes[2], heads->second.sizes[0]}};
  return TensorType{cache.dtype(), {cache.count() / size, size}};
}

Status Description::blame(const Step& step, const Status& cause) const {
  const auto described = [](const Layout& layout) {
    return fmt::format("{}[{}, {}, {}, {}]", type_name(layout.type), layout.sizes[0], layout.sizes[1],
                       layout.sizes[2], layout.sizes[3]);
  };
  std::vector<std::string> sources;
  for (const std::optional<Source>& source : step.sources) {
    if (source) sources.push_back(described(source->layout));
  }
  std::string hint;
  for (const Dialect& other : Dialect::all()) {
    const std::string_view op = other.op_name(step.number);
    if (other.major != dialect_.major || op == step.op || !is_accepted(op, other)) continue;
    hint += fmt::format(". In protocol {}, it would be {}", other.name(), op);
  }
  return error(cause.code(), "cannot run '{}', {} = {}({}): {}{}", printable(step.name),
               described(step.result),
               step.op.empty() ? fmt::format("op {}", step.number) : std::string(step.op),
               join(sources, ", "), cause.message(), hint)
      .with_cause(hint.empty() ? cause.cause() : Cause::kOtherGgmlVersion);
}

}  // namespace keel::worker::ggml
