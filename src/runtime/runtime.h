#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/cache_tensors.h"
#include "runtime/micro_batch.h"
#include "runtime/model_state.h"
#include "runtime/packed_batch.h"

namespace keel::engine {

/// All that a context has on the devices. It can be made again from the context's tokens.
struct Runtime {
  /// Plans, loads the weights unless they are loaded, and compiles. The cache is empty. Call it with the
  /// model's placement locked.
  static Result<std::unique_ptr<Runtime>> create(ModelState& model, const ContextOptions& options,
                                                 Paging paging, const ProgressCallback& progress);

  CacheLayout layout;
  std::vector<Device> devices;
  CacheTensors cache;
  std::unique_ptr<exec::Runner> runner;
  std::vector<MicroBatch> micro_batches;  ///< One for each that can be under way, used in turn.
  /// Says which devices compute with which weights, which decides the last bits of the cached values.
  std::string arrangement;
  std::optional<PackedBatch> packed_batch;  ///< With Paging::kPacked, in place of the micro-batches.
};

/// Holds a context's runtime between calls. When a device is lost, another context may take it away, to
/// free its memory on the other devices.
class RuntimeSlot {
 public:
  std::unique_ptr<Runtime> exchange(std::unique_ptr<Runtime> runtime) {
    const std::lock_guard lock(mutex_);
    return std::exchange(runtime_, std::move(runtime));
  }

 private:
  std::mutex mutex_;
  std::unique_ptr<Runtime> runtime_;
};

}  // namespace keel::engine
