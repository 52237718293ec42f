#pragma once

#include <optional>

#include "backends/hostile/core.h"
#include "backends/hostile/scrambled.h"

namespace keel::hostile {

/// Memory that only commands can reach. Plain storage is the inner device's. A weight or a state is
/// kept scrambled, beside a working copy for programs; whichever is behind catches up when it is needed.
///
/// Call the members that use the contents with the core's mutex held.
class Storage final : public backend::Storage {
 public:
  static Result<std::size_t> bytes_for(Core& core, const Settings& settings, const StorageRequest& request);
  static Result<std::unique_ptr<Storage>> create(Core& core, const Settings& settings,
                                                 const StorageRequest& request);
  static Storage& of(backend::Region region) { return static_cast<Storage&>(*region.storage); }
  /// The same position on the inner device.
  static backend::Region inner(backend::Region region) { return {of(region).working_.get(), region.offset}; }

  Storage(Core& core, std::unique_ptr<backend::Storage> working, std::size_t bytes)
      : core_(core), working_(std::move(working)), bytes_(bytes) {}
  ~Storage() override;

  Status write(std::size_t offset, std::span<const std::byte> bytes);
  Status read(std::size_t offset, std::span<std::byte> bytes);
  /// Call before the inner device reads or changes the working copy.
  Status lend(bool for_writing);

 private:
  enum class Behind : std::uint8_t { kNeither, kWorking, kScrambled };
  Status catch_up(Behind copy);

  Core& core_;
  std::unique_ptr<backend::Storage> working_;
  std::size_t bytes_;
  std::optional<Scrambled> scrambled_;
  Behind behind_ = Behind::kNeither;
};

}  // namespace keel::hostile
