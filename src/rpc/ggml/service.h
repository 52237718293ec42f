#pragma once

#include <mutex>
#include <optional>

#include "rpc/ggml/dialect.h"
#include "rpc/ggml/hash_cache.h"
#include "rpc/worker/shared_devices.h"

namespace keel::worker::ggml {

/// What all clients share. For any thread.
class Service {
 public:
  /// `cpu` takes the ops that a served device declines.
  Service(const Options& options, const Dialect& dialect, const DeviceOpener& cpu)
      : dialect_(dialect),
        quota_(options.quota),
        devices_(options.devices),
        cpu_({cpu}),
        promised_(devices_.size()) {
    if (!options.cache_folder.empty()) cache_.emplace(options.cache_folder, options.cache_bytes);
  }

  const Dialect& dialect() const { return dialect_; }
  /// The bytes of one client's buffers on one device.
  std::uint64_t quota() const { return quota_; }
  SharedDevices& devices() { return devices_; }
  Result<std::shared_ptr<const Device>> cpu() { return cpu_.share(0); }
  HashCache* cache() { return cache_ ? &*cache_ : nullptr; }

  /// A buffer takes its device's memory only as graphs use it, so all that has been promised is counted here.
  std::uint64_t unpromised(std::size_t position, const Device& device) {
    const std::lock_guard lock(mutex_);
    return unpromised_locked(position, device);
  }
  bool promise(std::size_t position, const Device& device, std::uint64_t bytes) {
    const std::lock_guard lock(mutex_);
    if (bytes > unpromised_locked(position, device)) return false;
    promised_[position] += bytes;
    return true;
  }
  void release(std::size_t position, std::uint64_t bytes) {
    const std::lock_guard lock(mutex_);
    promised_[position] -= bytes;
  }

 private:
  std::uint64_t unpromised_locked(std::size_t position, const Device& device) const {
    const std::uint64_t capacity = device.memory_free() + device.memory_used();
    return capacity - std::min(capacity, promised_[position]);
  }

  Dialect dialect_;
  std::uint64_t quota_;
  SharedDevices devices_;
  SharedDevices cpu_;
  std::optional<HashCache> cache_;
  std::mutex mutex_;
  std::vector<std::uint64_t> promised_;
};

}  // namespace keel::worker::ggml
