#pragma once

#include "kernels/gpu/launch_list_builder.h"

namespace keel::gpu {

/// Goes through the computations from the builder's current one on, to find a run that one kernel can do. A
/// value that such a kernel does not store must have no other use.
class Walk {
 public:
  explicit Walk(const LaunchListBuilder& builder) : builder_(&builder), next_(builder.current()) {}

  const Node& operator[](Value value) const { return builder_->graph()[value]; }
  const LaunchListBuilder& builder() const { return *builder_; }

  /// The next node, if it has this op.
  const Node* peek(Op op) const {
    return !is_at_end() && (*this)[next_].op == op && builder_->can_address(next_) ? &(*this)[next_]
                                                                                   : nullptr;
  }
  Value take() {
    last_ = next_;
    for (++next_.id;
         !is_at_end() && (!is_computation((*this)[next_].op) || (*this)[next_].op == Op::kResult);)
      ++next_.id;
    return last_;
  }
  Value last() const { return last_; }

  bool used_once(Value value) const { return builder_->uses(value) == 1; }
  /// Whether the value exists before the run.
  bool is_outside(Value value) const {
    const Value root = (*this)[value].layout.root;
    return is_parameter((*this)[root].op) || root.id < builder_->current().id;
  }
  /// Whether it is also sure to stay as it is during the run.
  bool is_steady(Value value) const {
    return is_outside(value) && (*this)[(*this)[value].layout.root].op != Op::kState;
  }

  /// The next node, if it has this op, and its first operand is `value`, which nothing else uses.
  const Node* peek_user(Op op, Value value) const {
    const Node* node = peek(op);
    return node != nullptr && node->inputs[0] == value && used_once(value) ? node : nullptr;
  }

  /// If the next node adds or multiplies `value`, which nothing else uses, and keeps its shape: the other
  /// operand.
  Value peek_partner(Op op, Value value) const {
    const Node* node = peek(op);
    if (node == nullptr || !used_once(value) || node->type != (*this)[value].type ||
        node->extent != (*this)[value].extent)
      return {};
    if (node->inputs[0] == value) return node->inputs[1];
    return node->inputs[1] == value ? node->inputs[0] : Value();
  }

  /// If that operand is an outside value of this shape and extent: takes the node as `value`, and returns the
  /// operand.
  Value take_partner(Op op, Value& value, const Shape& shape, Extent extent = {}) {
    const Value other = peek_partner(op, value);
    if (!other || !is_outside(other) || (*this)[other].type.shape != shape || (*this)[other].extent != extent)
      return {};
    value = take();
    return other;
  }

 private:
  bool is_at_end() const { return next_.id == std::ssize(builder_->graph().nodes()); }

  const LaunchListBuilder* builder_;
  Value next_;
  Value last_;
};

}  // namespace keel::gpu
