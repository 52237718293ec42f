#pragma once

#include <memory>
#include <mutex>

#include "keel/device/backend.h"

namespace keel::hostile {

/// NaN in every float type and scale, and -1 as an index.
inline constexpr std::byte kPoison{0xFF};

/// The inner device, with commands that wait.
struct Core {
  std::unique_ptr<backend::Device> device;
  std::unique_ptr<backend::Queue> queue;
  /// Held for every use of `queue`, and of the contents of any storage.
  std::mutex mutex;

  /// The outcome of a command that `queue` was just given.
  Status finish(const Status& started) const { return started.ok() ? queue->finish_oldest() : started; }
  Status poison(backend::Region region, std::size_t size) const;
};

}  // namespace keel::hostile
