#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include "base/byte_order.h"
#include "rpc/ggml/service.h"
#include "rpc/ggml/stored_graphs.h"

namespace keel::worker::ggml {

/// The bytes of one connection. Reads and writes fail with kUnavailable once it has ended.
class Channel {
 public:
  virtual ~Channel() = default;
  /// A client may be idle for any time between two requests, but not within one.
  virtual Status read(std::span<std::byte> bytes, bool starts_request) = 0;
  virtual Status write(std::span<const std::byte> bytes) = 0;
  virtual bool has_ended() const = 0;
};

/// One connection of ggml's RPC protocol. Its buffers and graphs end with it.
class Session {
 public:
  /// `client` is its numeric address, without the port.
  Session(Service& service, Channel& channel, std::string client)
      : service_(service), channel_(channel), client_(std::move(client)) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Succeeds if the client leaves between two requests. The protocol cannot report a failure, so the first
  /// one ends the session.
  Status serve();

 private:
  static constexpr std::size_t kTensor = Record::kBytes;

  struct OpenDevice {
    std::vector<std::shared_ptr<const Device>> references;
    std::vector<Device> devices;  ///< The served one, and then the CPU if that is another.
    std::uint64_t bytes = 0;
    StoredGraphs graphs;
  };
  struct Command;
  /// Equally long runs of a tensor's bytes, equally far apart.
  struct Pieces;

  /// The dialect must have the command.
  static Command command_of(std::uint8_t id, const Dialect& dialect);

  Status serve_request(std::uint8_t id);
  Result<OpenDevice*> open_device(std::uint32_t device);
  /// The integer at this offset of the request.
  template <class T>
  T field(std::size_t offset) const {
    return load<T>(&request_[offset]);
  }
  template <class... T>
  Status answer(T... fields) {
    constexpr std::uint64_t kSize = (sizeof(T) + ... + 0);
    if (kSize == 0 && !service_.dialect().has_empty_replies()) return {};
    std::array<std::byte, sizeof kSize + kSize> bytes{};
    std::byte* next = bytes.data();
    const auto put = [&](const auto& value) {
      next = std::copy_n(reinterpret_cast<const std::byte*>(&value), sizeof value, next);
    };
    put(std::uint64_t{kSize});
    (put(fields), ...);
    return channel_.write(bytes);
  }
  Result<std::uint64_t> allocate(std::uint32_t device, std::uint64_t size);

  Status hello();
  Status device_count();
  Status alignment();
  Status most_buffer_bytes();
  Status device_memory();
  Status allocate_buffer();
  Status buffer_base();
  Status free_buffer();
  Status clear_buffer();
  Status tensor_bytes();
  Status initialise_tensor();
  Status compute();
  Status recompute();
  Status decline_collectives();
  Status all_reduce();
  Status free_collectives();

  // transfers.cpp
  /// `size` bytes from `offset` on, in the tensor that the request starts with.
  Result<Range> part_of_tensor(std::uint64_t offset, std::uint64_t size) const;
  Result<Pieces> pieces_of_tensor() const;
  Status send(const Pieces& pieces);
  Status set_tensor();
  Status set_tensor_2d();
  Status set_tensor_by_hash();
  Status fill_tensor();
  Status get_tensor();
  Status get_tensor_2d();
  Status copy_tensor();

  Service& service_;
  Channel& channel_;
  std::string client_;
  std::uint64_t requests_ = 0;  ///< Those served so far.
  std::vector<std::byte> request_;
  std::uint64_t unread_ = 0;  ///< Of the request's payload.
  std::map<std::uint32_t, OpenDevice> open_devices_;
  std::map<std::uint64_t, std::uint32_t> device_of_buffer_;
  Memory memory_;
  Programs programs_{memory_, service_.quota(), [this] { return !channel_.has_ended(); }};
};

}  // namespace keel::worker::ggml
