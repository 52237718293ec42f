#pragma once

#include <memory>

#include "keel/device/backend.h"

namespace keel {

namespace backend {

/// A fifth command, for built-in backends whose devices can exchange values without the host.
class Link {
 public:
  virtual ~Link() = default;
  /// Starts it on a queue of one of the devices that it was opened for, like any other command. Both regions
  /// are plain storage of that device, or null. They may be the same.
  virtual Status start(Queue& queue, Region source, Region destination, std::size_t size) = 0;
};

Device& of(const keel::Device& device);

}  // namespace backend

/// Queues a link's command, which reads and writes the first `size` bytes of the tensors that are not null.
Event use_link(Queue& queue, std::shared_ptr<backend::Link> link, const Tensor& source,
               const Tensor& destination, std::size_t size, Queue::Events after) noexcept;

}  // namespace keel
