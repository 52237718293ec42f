#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include "backends/cuda/card.h"

namespace keel::cuda {

/// A card's primary context, which cuBLAS, NCCL and the embedding program use too. For any thread.
class Context {
 public:
  static Result<std::shared_ptr<Context>> retain(const Card& card);
  explicit Context(Card card) : card_(std::move(card)) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const Card& card() const { return card_; }
  CUcontext handle() const { return handle_; }

  /// The status for what the driver returned. After a sticky error, the card stays lost.
  Status check(CUresult code, std::string_view action) noexcept;
  /// Fails with the first sticky error that was seen.
  Status alive() const noexcept;
  /// The same, but asks the driver first.
  Status ping() noexcept;

  /// Calls a function with the context current, and then gives the thread its own back.
  template <class Function>
  auto within(Function function) noexcept -> decltype(function()) {
    KEEL_TRY(alive());
    KEEL_TRY(enter());
    auto result = guarded(function);
    leave();
    return result;
  }

  /// Gives something back to the driver, even if the card is lost. Nobody waits for the outcome, so a failure
  /// is logged.
  template <class Function>
  void release(Function function) noexcept {
    Status entered = enter();
    if (!entered.ok()) entered = enter();  // Rather than leak.
    log_failure(entered.ok() ? function() : entered);
    if (entered.ok()) leave();
  }
  void log_failure(const Status& status) const noexcept;

 private:
  Status enter() noexcept;
  void leave() noexcept;

  Card card_;
  CUcontext handle_ = nullptr;
  std::atomic<bool> lost_ = false;
  std::mutex losing_;
  Status cause_;  ///< Set once, before `lost_`.
};

/// Something that the driver has made, and that `Release` destroys. Its context must outlive it.
template <class Handle, auto Release>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : context_(other.context_), handle_(std::exchange(other.handle_, {})) {}
  Owned& operator=(Owned&& other) noexcept {
    std::swap(context_, other.context_);
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Owned() {
    if (*this)
      context_->release([this] { return context_->check((api().*Release)(handle_), "free a resource"); });
  }

  /// Calls a function of the driver whose first parameter takes the handle. The context must be current.
  template <class Function, class... Arguments>
  static Result<Owned> make(Context& context, std::string_view action, Function function,
                            Arguments... arguments) {
    Handle handle{};
    KEEL_TRY(context.check(function(&handle, arguments...), action));
    return Owned(context, handle);
  }

  explicit operator bool() const { return handle_ != Handle{}; }
  Handle get() const { return handle_; }

 private:
  Owned(Context& context, Handle handle) : context_(&context), handle_(handle) {}

  Context* context_ = nullptr;
  Handle handle_{};
};

using DeviceMemory = Owned<CUdeviceptr, &Api::cuMemFree>;
using PinnedMemory = Owned<void*, &Api::cuMemFreeHost>;
using ModuleHandle = Owned<CUmodule, &Api::cuModuleUnload>;
using StreamHandle = Owned<CUstream, &Api::cuStreamDestroy>;
using EventHandle = Owned<CUevent, &Api::cuEventDestroy>;
using GraphHandle = Owned<CUgraph, &Api::cuGraphDestroy>;
using ReplayHandle = Owned<CUgraphExec, &Api::cuGraphExecDestroy>;

inline Result<DeviceMemory> allocate_memory(Context& context, std::size_t bytes) {
  return DeviceMemory::make(context, "allocate memory", api().cuMemAlloc, bytes);
}

/// An address on a card, as cuBLAS and NCCL take it.
inline void* as_pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr): the host never follows it.
}

}  // namespace keel::cuda
