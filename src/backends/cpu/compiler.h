#pragma once

#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "backends/cpu/operand.h"
#include "backends/cpu/program.h"
#include "backends/cpu/storage.h"
#include "plan/liveness.h"

namespace keel::cpu {

/// Where a parameter or an output is. The storage is null when a graph is only being measured.
struct Binding {
  backend::HostStorage* storage = nullptr;
  std::size_t offset = 0;  ///< In canonical bytes.
  Arrangement arrangement = Arrangement::kCanonical;
  TensorType stored_type;  ///< Of the whole storage, if it is arranged.
};

/// A whole parameter that a step can use as it is arranged.
struct Arranged {
  const Buffer* storage;
  std::int64_t first_entry;  ///< Where along the storage's axis 0 the parameter starts.
  /// Null unless the storage is a weight that is read on demand. Only the cache may then be used.
  PanelCache* cache = nullptr;
};

/// Turns a graph into steps, and lays out their workspace by liveness. The functions in lowering.h
/// call it back: they ask for the buffers of a step, and then add the step.
class Compiler {
 public:
  Compiler(const Graph& graph, const Machine& machine, std::span<const Binding> parameters,
           std::span<const Binding> outputs);
  Result<std::unique_ptr<Program>> compile() &&;

  const Graph& graph() const { return graph_; }
  const Machine& machine() const { return machine_; }

  /// The value in canonical bytes. If its storage is arranged, a step first copies it out.
  Operand operand(Value value) { return {canonical(value), graph_[value]}; }
  Operand broadcast(Value value, Value target) { return {canonical(value), graph_[value], graph_[target]}; }
  /// Like `operand`, for a value that the next step writes. An arranged storage is updated after it.
  Operand result(Value value);
  /// The value as it is stored, if it is stored like this.
  std::optional<Arranged> arranged(Value value, Arrangement arrangement) const;

  /// Workspace that lives from the first step that uses it to the last.
  const Buffer& temporary(std::size_t bytes);
  /// Declares that the next step uses the buffer.
  const Buffer& use(const Buffer& buffer);

  /// The steps from here on are for this node.
  void begin(Value value) { current_ = value; }
  void add(std::unique_ptr<Step> step, std::size_t scratch_bytes);

 private:
  struct Bound {
    Binding binding;
    const Buffer* place;    ///< Of its canonical bytes.
    const Buffer* storage;  ///< The start of its storage.
  };
  struct WriteBack {
    const Buffer* copy;
    Value root;
  };

  void bind(std::span<const Value> values, std::span<const Binding> bindings);
  const Buffer& allocate(std::size_t bytes);
  const Buffer& canonical(Value value);
  void touch(const Buffer& buffer);
  void add_copy(const Buffer& copy, Value root, bool back);

  const Graph& graph_;
  Machine machine_;
  LoweredGraph lowered_;
  Value current_;
  std::unordered_map<std::int32_t, Bound> bound_;                  ///< By node.
  std::unordered_map<std::int32_t, const Buffer*> results_;        ///< By node.
  std::unordered_map<const Buffer*, std::size_t> lifetime_index_;  ///< For buffers in the workspace.
  std::vector<plan::Lifetime> lifetimes_;
  std::vector<const Buffer*> used_by_next_;
  std::vector<WriteBack> write_backs_;
};

}  // namespace keel::cpu
