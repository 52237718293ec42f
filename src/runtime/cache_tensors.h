#pragma once

#include <optional>
#include <vector>

#include "cache/unit_pool.h"
#include "runtime/context_plan.h"

namespace keel::engine {

/// The first slots of one unit of a pool, in every layer.
struct CacheRange {
  CacheKind kind = CacheKind::kFull;
  Unit unit = 0;
  std::int32_t slots = 0;
};

/// The tensors that hold a context's cache on the devices of this process. Every transfer waits.
class CacheTensors {
 public:
  CacheTensors(const ContextPlan& plan, const exec::TensorStore& state, std::vector<Device> devices);

  /// The canonical bytes of one slot, in all tensors of the kind.
  std::size_t slot_bytes(CacheKind kind) const;

  Status copy(const CacheRange& from, Unit to);
  /// The bytes are those of each tensor in turn.
  Status read(const CacheRange& range, const HostBuffer& bytes);
  Status write(const CacheRange& range, const HostBuffer& bytes);

 private:
  struct Part {
    std::size_t device;
    Tensor tensor;
    std::int64_t slots_per_row;

    std::size_t row_bytes() const;
    std::size_t slot_bytes() const;
    /// The rows that the range holds whole.
    Result<Tensor> view(const CacheRange& range) const;
  };

  /// Calls `submit(queue, tensor, view of the range, offset in the bytes)` for each tensor.
  template <class Submit>
  Status transfer(const CacheRange& range, Submit submit);

  ByCacheKind<std::vector<Part>> parts_;
  std::vector<Device> devices_;
  std::vector<std::optional<Queue>> queues_;  ///< By device. Each is made on its first use.
};

}  // namespace keel::engine
