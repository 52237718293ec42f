#pragma once

#include <map>
#include <memory>
#include <vector>

#include "rpc/ggml/programs.h"
#include "rpc/ggml/service.h"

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
  Session(Service& service, Channel& channel) : service_(service), channel_(channel) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Succeeds if the client leaves between two requests. The protocol cannot report a failure, so the first
  /// one ends the session.
  Status serve();

 private:
  struct OpenDevice {
    std::vector<std::shared_ptr<const Device>> references;
    std::vector<Device> devices;  ///< The served one, and then the CPU if that is another.
    std::uint64_t bytes = 0;
    std::optional<Description> last_graph;
  };
  struct Command;
  static const Command* find_command(std::uint8_t id, const Dialect& dialect);

  Status serve_request(std::uint8_t id);
  Result<OpenDevice*> open_device(std::uint32_t device);
  /// The integer at this offset of the request.
  template <class T>
  T field(std::size_t offset) const;
  template <class... T>
  Status answer(T... fields);
  /// `size` bytes from the request's offset on, in the tensor that it starts with.
  Result<Range> part_of_tensor(std::uint64_t size) const;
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
  Status set_tensor();
  Status set_tensor_by_hash();
  Status fill_tensor();
  Status get_tensor();
  Status copy_tensor();
  Status compute();
  Status recompute();

  Service& service_;
  Channel& channel_;
  bool has_greeted_ = false;
  std::vector<std::byte> request_;
  std::uint64_t unread_ = 0;  ///< Of the request's payload.
  std::map<std::uint32_t, OpenDevice> open_devices_;
  std::map<std::uint64_t, std::uint32_t> device_of_buffer_;
  Memory memory_;
  Programs programs_{memory_, service_.quota(), [this] { return !channel_.has_ended(); }};
};

}  // namespace keel::worker::ggml
