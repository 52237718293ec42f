#include "backends/cuda/peer_channel.h"

#include "backends/cuda/queue.h"

namespace keel::cuda {
namespace {

/// The value waits on the receiver's card.
struct PeerChannel final : backend::Link {
  Status start(backend::Queue& queue, backend::Region source, backend::Region destination,
               std::size_t size) override {
    Stream& stream = static_cast<Queue&>(queue).stream();
    return stream.submit([&] {
      if (size == 0) return Status();
      if (source.storage == nullptr) {
        return receiver->check(
            api().cuMemcpyDtoDAsync(address_of(destination), value.get(), size, stream.handle()),
            "copy on the card");
      }
      return sender->check(api().cuMemcpyPeerAsync(value.get(), receiver->handle(), address_of(source),
                                                   sender->handle(), size, stream.handle()),
                           "copy to another card");
    });
  }

  std::shared_ptr<Context> sender;
  std::shared_ptr<Context> receiver;
  DeviceMemory value;
};

Result<bool> gain_access(Context& sender, const Context& receiver) {
  constexpr std::string_view kAction = "reach another card";
  if (sender.card().index == receiver.card().index) return false;
  int allowed = 0;
  KEEL_TRY(sender.check(api().cuDeviceCanAccessPeer(&allowed, sender.card().handle, receiver.card().handle),
                        kAction));
  if (allowed == 0) return false;
  const CUresult code = api().cuCtxEnablePeerAccess(receiver.handle(), 0);
  if (code == CUDA_ERROR_TOO_MANY_PEERS || code == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED) return false;
  if (code != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) KEEL_TRY(sender.check(code, kAction));
  return true;
}

}  // namespace

Result<std::shared_ptr<backend::Link>> open_peer_channel(const std::shared_ptr<Context>& sender,
                                                         const std::shared_ptr<Context>& receiver,
                                                         std::size_t bytes) {
  KEEL_ASSIGN(const bool allowed, sender->within([&] { return gain_access(*sender, *receiver); }));
  if (!allowed) return std::shared_ptr<backend::Link>();
  auto channel = std::make_shared<PeerChannel>();
  channel->sender = sender;
  channel->receiver = receiver;
  KEEL_ASSIGN(channel->value, receiver->within([&] { return allocate_memory(*receiver, bytes); }));
  return channel;
}

}  // namespace keel::cuda
