#pragma once

#include <memory>
#include <span>
#include <vector>

#include "comm/communicator.h"
#include "device/link.h"

namespace keel::comm {

struct RankDevice {
  backend::Device* device = nullptr;
  Communicator* hosts = nullptr;  ///< The rank's end of a group in this process. It outlives the links' use.
};

/// What a backend's device also is if it can reach others of its kind. Without a link, values go through the
/// host.
class LinkingDevice {
 public:
  virtual ~LinkingDevice() = default;

  /// Holds one value of up to this size. This device puts it in with a command that has only a source, and
  /// the receiver takes it out with one that has only a destination. The caller orders the two. May be null.
  virtual Result<std::shared_ptr<backend::Link>> open_channel(backend::Device& receiver,
                                                              std::size_t bytes) = 0;

  /// A link for each rank, or none. Its command sets the destination to the sum of all ranks' F32 sources, in
  /// any order. Starting it counts as collectives of `hosts`, and waits only for the other ranks to start it.
  virtual Result<std::vector<std::shared_ptr<backend::Link>>> open_sums(
      std::span<const RankDevice> ranks) = 0;
};

/// Null for a device that is not one.
inline LinkingDevice* linking(const Device& device) {
  return dynamic_cast<LinkingDevice*>(&backend::of(device));
}

}  // namespace keel::comm
