#include "plan/shard.h"

#include <algorithm>

#include "base/errors.h"
#include "keel/graph/builder.h"
#include "plan/shard_needs.h"

namespace keel::plan {
namespace {

/// Builds one rank's graph in the order of the whole, so that a backend finds the same ops to fuse.
class ShardBuilder {
 public:
  ShardBuilder(const Graph& whole, std::span<const double> shares, std::size_t rank)
      : whole_(whole),
        rank_(rank),
        rules_(whole, shares),
        needs_(whole, rules_, rank),
        pieces_(whole.nodes().size()) {}

  Result<Shard> build() && {
    for (const std::int64_t capacity : whole_.capacities()) builder_.extent(capacity);
    for (Value value{0}; value.id < std::ssize(pieces_); ++value.id) {
      if (whole_[value].op == Op::kInput) input_numbers_.emplace(value.id, input_numbers_.size());
      if (whole_[value].op != Op::kResult) add_pieces(value);
      if (const std::optional<Collective>& collective = rules_.collective(value))
        exchange(value, *collective);
    }
    KEEL_ASSIGN(Graph graph, builder_.build(sources_));
    return Shard{std::move(graph), std::move(feeds_), std::move(exchanges_), std::move(slices_)};
  }

 private:
  struct Piece {
    Window window;
    Value value;
  };

  /// Records whether a node is contiguous. It must be called once for every node that is added to the shard.
  Value note(Value added, bool is_dense = true) {
    is_dense_.push_back(is_dense);
    return added;
  }
  Value slice(Value x, int axis, std::int64_t begin, std::int64_t size) {
    return note(builder_.slice(x, axis, begin, size), false);
  }
  Value copy(Value x) { return note(builder_.cast(x, builder_.type(x).dtype)); }
  Value reshape(Value x, const Shape& shape) {
    return note(builder_.reshape(x && !is_dense_[x.id] ? copy(x) : x, shape));
  }
  Value feed(Feed source, const std::string& name, const Node& like) {
    feeds_.push_back(source);
    return note(builder_.input(name, like.type, like.extent));
  }
  bool is_all(Value value, Window window) const {
    return window.size == whole_[value].type.shape[window.axis];
  }

  /// Returns a window of a value, as a piece or a slice of one. It prefers a part of the value to all of it.
  Value find(Value value, Window wanted) {
    const Piece* best = nullptr;
    for (const Piece& piece : pieces_[value.id]) {
      if (piece.window == wanted) return piece.value;
      const bool holds = piece.window.axis == wanted.axis && piece.window.begin <= wanted.begin &&
                         wanted.end() <= piece.window.end();
      if (is_all(value, piece.window) ? best == nullptr : holds) best = &piece;
    }
    if (best == nullptr) return {};
    if (is_all(value, wanted)) return best->value;
    return slice(best->value, wanted.axis, wanted.begin - best->window.begin, wanted.size);
  }

  Value declare(Value value, Window window) {
    const Node& node = whole_[value];
    if (node.op == Op::kInput)
      return feed({Feed::Kind::kGiven, input_numbers_.at(value.id)}, node.name, node);
    TensorType type = node.type;
    type.shape[window.axis] = window.size;
    std::string name = node.name;
    if (!is_all(value, window)) {
      name += '[';
      for (int axis = 0; axis < window.axis; ++axis) name += ":,";
      name += fmt::format("{}:{}]", window.begin, window.end());
    }
    if (node.op == Op::kState) name += fmt::format(" of rank {}", rank_);
    slices_[name] = {node, window};
    return note(node.op == Op::kWeight ? builder_.weight(name, type) : builder_.state(name, type));
  }

  /// The operand's window may hold more values than are wanted.
  Value reshape_window(Value value, Window window, Value x) {
    const Node& node = whole_[value];
    const Window held = needs_.operand_window(value, window, 0);
    const std::int64_t held_unit = values_after(whole_[node.inputs[0]].type.shape, held.axis);
    const std::int64_t unit = values_after(node.type.shape, window.axis);
    Shape shape = node.type.shape;
    if (held.size * held_unit != window.size * unit) {
      shape[window.axis] = held.size * held_unit;
      x = reshape(x, Shape(std::span(shape.begin(), window.axis + 1)));
      x = slice(x, window.axis, window.begin * unit - held.begin * held_unit, window.size * unit);
    }
    shape[window.axis] = window.size;
    return reshape(x, shape);
  }

  Value compute(Value value, Window window) {
    const Node& node = whole_[value];
    if (is_parameter(node.op)) return declare(value, window);
    std::vector<Value> operands;
    operands.reserve(node.inputs.size());
    for (const Value input : node.inputs)
      operands.push_back(find(input, needs_.operand_window(value, window, operands.size())));
    // A rank may have a term of only one of two joined sums.
    if (rules_.joins_sums(value) && !(operands[0] && operands[1])) return operands[operands[0] ? 0 : 1];
    const std::optional<Collective>& collective = rules_.collective(value);
    if (collective && collective->kind == Collective::Kind::kLookup) {
      operands[1] = feed({Feed::Kind::kIndices, exchanges_.size()}, fmt::format("indices of %{}", value.id),
                         whole_[node.inputs[1]]);
    }
    if (rules_.is_split(value) && node.op == Op::kSlice && node.attributes.axis == window.axis)
      return operands[0];
    if (rules_.is_split(value) && node.op == Op::kReshape) return reshape_window(value, window, operands[0]);
    // A value that has been through a collective is dense, whatever strides it had before.
    if (node.op == Op::kReshape && is_computation(whole_[node.layout.root].op))
      return reshape(operands[0], node.type.shape);
    return note(builder_.replay(node, operands), !is_view(node.op));
  }

  /// An op with several results has at most one window, so it runs once and each result gets one piece.
  void add_pieces(Value value) {
    for (const Window window : needs_.windows(value)) {
      const Value first = compute(value, window);
      pieces_[value.id].push_back({window, first});
      for (const Value result : whole_.results(value).subspan(1)) {
        const Value piece = note(builder_.replay(whole_[result], {&first, 1}));
        pieces_[result.id].push_back({*needs_.windows(result).begin(), piece});
      }
    }
  }

  void exchange(Value value, const Collective& collective) {
    const Node& node = whole_[value];
    Exchange made{collective, node.type, node.extent};
    if (collective.window(rank_).size > 0) {
      const auto [window, computed] = pieces_[value.id].front();
      const bool is_last_computation = collective.kind != Collective::Kind::kGather ||
                                       (!is_view(node.op) && window == collective.window(rank_));
      made.source = sources_.size();
      sources_.push_back(is_last_computation ? computed : copy(find(value, collective.window(rank_))));
    }
    made.before = {static_cast<std::int32_t>(is_dense_.size())};
    pieces_[value.id].clear();
    if (needs_.uses_result(value)) {
      made.result = feed({Feed::Kind::kResult, exchanges_.size()}, fmt::format("all of %{}", value.id), node);
      pieces_[value.id].push_back({rules_.whole(value), made.result});
    }
    const std::span<const Value> outputs = whole_.outputs();
    if (const auto output = std::ranges::find(outputs, value); output != outputs.end())
      made.whole_output = output - outputs.begin();
    if (collective.kind == Collective::Kind::kLookup)
      made.whole_indices = input_numbers_.at(node.inputs[1].id);
    exchanges_.push_back(std::move(made));
  }

  const Graph& whole_;
  std::size_t rank_;
  ShardRules rules_;
  ShardNeeds needs_;
  std::vector<std::vector<Piece>> pieces_;  ///< By the whole's ids.
  std::map<std::int32_t, std::size_t> input_numbers_;

  GraphBuilder builder_;
  std::vector<bool> is_dense_;  ///< By the shard's ids.
  std::vector<Value> sources_;
  std::vector<Feed> feeds_;
  std::vector<Exchange> exchanges_;
  std::map<std::string, Slice> slices_;
};

}  // namespace

Result<Shard> shard_graph(const Graph& whole, std::span<const double> shares, std::size_t rank) {
  return ShardBuilder(whole, shares, rank).build();
}

}  // namespace keel::plan
