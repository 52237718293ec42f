#include "rpc/ggml/description.h"

#include <algorithm>
#include <unordered_map>

#include "base/byte_order.h"
#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/cause.h"
#include "rpc/ggml/ops.h"

namespace keel::worker::ggml {
namespace {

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

  Result<Source> source(std::uint64_t id) const {
    KEEL_ASSIGN(const Record record, find(id));
    KEEL_TRY(memory_.check(record));
    if (record.layout.range().size() == 0)
      return error(kInvalid, "its source '{}' is empty", printable(record.name));
    KEEL_ASSIGN(const Record root, record.viewed != 0 ? find(record.viewed) : record);
    const bool is_leaf = root.op == 0 && (root.flags & Record::kInputFlag) == 0 && memory_.check(root).ok() &&
                         root.layout.range().contains(record.layout.range()) && root.layout.is_dense();
    return Source{record.layout, is_leaf ? std::optional(root.layout) : std::nullopt};
  }

  /// The result of SET_ROWS is its whole destination, so only its source shows that it is empty.
  bool sets_no_rows(const Record& node, std::string_view op) const {
    if (op != "SET_ROWS") return false;
    const Result<Record> rows = find(node.sources[0]);
    return rows.ok() && std::ranges::count(rows->layout.sizes, 0) > 0;
  }

  Status complete(const Record& node, Step& step) const {
    if (!is_accepted(step.op)) return {StatusCode::kUnsupported, "Keel does not have this op"};
    KEEL_TRY(memory_.check(node));
    for (std::size_t i = 0; i < node.sources.size(); ++i) {
      if (node.sources[i] == 0) continue;
      if (i >= step.sources.size()) return {kInvalid, "it has too many sources"};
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

Result<Description> Description::parse(std::span<const std::byte> payload, const Dialect& dialect,
                                       const Memory& memory) {
  const Status wrong_size(kInvalid, "the graph's counts do not match its size");
  if (payload.size() < 12) return wrong_size;
  const std::size_t nodes = load<std::uint32_t>(&payload[4]);
  if (nodes > kMostNodes)
    return error(StatusCode::kOutOfRange, "a graph has at most {} nodes, not {}", kMostNodes, nodes);
  if (payload.size() < 12 + 8 * nodes) return wrong_size;
  const std::size_t count = load<std::uint32_t>(&payload[8 + 8 * nodes]);
  if (payload.size() != 12 + 8 * nodes + count * Record::kBytes) return wrong_size;
  Records records(memory, count);
  for (std::size_t i = 0; i < count; ++i)
    KEEL_TRY(records.add(&payload[12 + 8 * nodes + i * Record::kBytes]));

  Description graph;
  graph.dialect_ = dialect;
  graph.device_ = load<std::uint32_t>(payload.data());
  append_bytes(graph.key_, graph.device_);
  for (std::size_t i = 0; i < nodes; ++i) {
    KEEL_ASSIGN(const Record node, records.find(load<std::uint64_t>(&payload[8 + 8 * i])));
    const std::string_view op = dialect.op_name(node.op);
    if (!has_work(node, op) || records.sets_no_rows(node, op)) continue;
    Step step{.number = node.op,
              .op = op,
              .result = node.layout,
              .parameters = node.parameters,
              .name = std::string(node.name)};
    if (const Status completed = records.complete(node, step); !completed.ok())
      return graph.blame(step, completed);
    graph.add(std::move(step));
  }
  return graph;
}

void Description::add(Step step) {
  append_bytes(key_, step.number);
  append_bytes(key_, step.result);
  append_bytes(key_, step.parameters);
  buffers_.insert(step.result.address >> Memory::kAddressBits);
  for (const std::optional<Source>& source : step.sources) {
    key_.push_back(static_cast<char>(source ? 1 + source->leaf.has_value() : 0));
    if (!source) continue;
    append_bytes(key_, source->layout);
    if (source->leaf) append_bytes(key_, *source->leaf);
    buffers_.insert(source->layout.address >> Memory::kAddressBits);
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

const Layout* Description::attended_in(Range range) const {
  const auto found = attended_.lower_bound(range.begin);
  return found != attended_.end() && found->first < range.end ? &found->second : nullptr;
}

Status Description::blame(const Step& step, const Status& cause) const {
  const auto described = [](const Layout& layout) {
    const std::string_view type = layout.type == Layout::kI64 ? "I64" : info(layout.dtype()).name;
    return fmt::format("{}[{}, {}, {}, {}]", type, layout.sizes[0], layout.sizes[1], layout.sizes[2],
                       layout.sizes[3]);
  };
  std::vector<std::string> sources;
  for (const std::optional<Source>& source : step.sources) {
    if (source) sources.push_back(described(source->layout));
  }
  std::string hint;
  for (const Dialect& other : Dialect::all()) {
    const std::string_view op = other.op_name(step.number);
    if (other.major != dialect_.major || op == step.op || !is_accepted(op)) continue;
    hint += fmt::format(". In protocol {}, it would be {}", other.name(), op);
  }
  return error(cause.code(), "cannot run '{}', {} = {}({}): {}{}", printable(step.name),
               described(step.result),
               step.op.empty() ? fmt::format("op {}", step.number) : std::string(step.op),
               join(sources, ", "), cause.message(), hint)
      .with_cause(hint.empty() ? cause.cause() : Cause::kOtherGgmlVersion);
}

}  // namespace keel::worker::ggml
