#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "keel/device/device.h"
#include "rpc/ggml/layout.h"

namespace keel::worker::ggml {

/// A range that has become a weight or a state. Its bytes are on devices, and no longer on the host.
struct Resident {
  Range range;
  TensorType type;
  Op role = Op::kWeight;
  std::vector<std::pair<Device, Tensor>> copies;  ///< None once it has been demoted. A state has one.
};

/// One client's buffers. They arrive with no type or role, so they are plain bytes on the host, of which a
/// graph promotes some ranges. A write demotes those that it touches, unless it lies within one state. Every
/// range must have passed `check`.
class Memory {
 public:
  static constexpr int kAddressBits = 40;  ///< Within a buffer. Above them is its handle.
  static constexpr std::uint64_t base_of(std::uint64_t handle) { return handle << kAddressBits; }

  /// Returns the handle of a new buffer of zeros. No handle is given out twice.
  Result<std::uint64_t> allocate(std::uint64_t size);
  Result<Range> range_of(std::uint64_t handle) const;
  void free(std::uint64_t handle);

  /// Fails unless the tensor is valid and lies within its buffer.
  Status check(const Record& record) const;

  Status read(std::uint64_t address, std::span<std::byte> bytes);
  /// A tensor's values in order.
  Status read(const Layout& layout, std::byte* values);
  /// Sets all bytes of the range to what `produce` leaves in its span.
  Status write(Range range, const std::function<Status(std::span<std::byte>)>& produce);
  Status write(std::uint64_t address, std::span<const std::byte> bytes);
  /// From a tensor's values in order.
  Status write(const Layout& layout, const std::byte* values);
  Status fill(Range range, std::byte value);

  /// Fails if the host lacks this much more memory. Linux would grant it, and kill the process when it is
  /// written.
  Status check_host_room(std::uint64_t bytes);

  /// Finds the range as it was promoted before, or promotes it with the layout that suits `request.uses`.
  Result<std::pair<std::shared_ptr<const Resident>, Tensor>> promote(std::uint64_t address,
                                                                     const Device& device,
                                                                     StorageRequest request);
  /// The type of the state that is exactly this range, if there is one.
  std::optional<TensorType> state_type(Range range) const;
  /// Whether a weight at this address has been overwritten more than once, and so is really an input.
  bool keeps_changing(std::uint64_t address) const;
  /// How many ranges have been demoted so far.
  std::uint64_t demotions() const { return demotions_; }

 private:
  using Residents = std::map<std::uint64_t, std::shared_ptr<Resident>>;

  HostBuffer on_host(Range range) const;
  /// The first that ends after the address.
  Residents::iterator first_from(std::uint64_t address);
  /// The state that holds all of the range, or null.
  const Resident* state_around(Range range);
  Result<Queue*> queue_of(const Device& device);
  Status fetch(const Resident& resident, std::uint64_t address, const HostBuffer& destination);
  /// Those that touch the range. With `keeps_it` false, what they hold within it is lost.
  Status demote(Range range, bool keeps_it);

  std::map<std::uint64_t, HostBuffer> buffers_;
  std::uint64_t last_handle_ = 0;
  Residents residents_;
  std::map<std::uint64_t, int> rewrites_;  ///< Of weights, by their addresses.
  std::uint64_t demotions_ = 0;
  std::uint64_t unchecked_bytes_ = 0;
  std::vector<std::pair<Device, Queue>> queues_;
};

}  // namespace keel::worker::ggml
