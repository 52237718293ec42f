#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <vector>

#include "backends/opencl/kernel_library.h"
#include "keel/device/backend.h"

// The objects of an open device.

namespace keel::opencl {

/// What a device's storages, programs and queues share.
struct Context {
  Context(Hardware facts, ContextHandle made)
      : hardware(std::move(facts)), handle(std::move(made)), kernels(hardware, handle.get()) {}

  /// The driver may put off taking the memory until the buffer is first used.
  Result<BufferHandle> make_buffer(std::size_t bytes) const;

  const Hardware hardware;
  ContextHandle handle;
  KernelLibrary kernels;
  /// Held while a command is enqueued. It guards the kernels' arguments, and each storage's last use.
  std::mutex submission;
};

class Queue;

struct Storage final : backend::Storage {
  BufferHandle buffer;
  std::optional<TensorType> panels;   ///< The matrix that it holds, if that is in panels.
  const Kernel* rearrange = nullptr;  ///< If it is.

  const Queue* last_queue = nullptr;
  EventHandle last_use;
};

inline Storage& storage_of(backend::Region region) { return static_cast<Storage&>(*region.storage); }

struct Program final : backend::Program {
  std::size_t workspace_bytes() const override { return launch_list.workspace_bytes; }

  gpu::LaunchList launch_list;
  std::vector<const Kernel*> kernels;  ///< For each launch.
  std::vector<Storage*> storages;      ///< For each binding.
};

}  // namespace keel::opencl
