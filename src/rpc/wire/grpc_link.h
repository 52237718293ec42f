#pragma once

#include <grpc/grpc.h>
#include <grpcpp/support/byte_buffer.h>

#include <memory>
#include <string>
#include <utility>

#include "rpc/wire/link.h"

namespace keel::wire {

/// Call before any other use of gRPC. Its log becomes Keel's debug messages, unless GRPC_VERBOSITY is set.
/// Fails with kOutOfMemory if the process has no room for its threads.
Status prepare_grpc();

/// For both ends. Reads grow by themselves; if they start larger, gRPC 1.51 leaks on each TLS handshake.
/// The windows are left to gRPC's bandwidth probe. Without it, that of the connection stays at 64 KiB
/// whatever is set for streams, and each longer message waits a round trip for room.
inline constexpr std::pair<const char*, int> kTransportSizes[] = {
    {GRPC_ARG_TCP_READ_CHUNK_SIZE, 256 << 10}, {GRPC_ARG_TCP_MIN_READ_CHUNK_SIZE, 256 << 10}};

/// A link over an asynchronous gRPC stream of plain bytes. Some thread must pass each event of its
/// completion queue to `complete`.
class GrpcLink : public Link, public std::enable_shared_from_this<GrpcLink> {
 public:
  using Link::Link;
  static void complete(void* tag, bool succeeded) noexcept;

 protected:
  /// One that is under way keeps the link alive.
  struct Operation {
    void (*on_done)(GrpcLink& link, bool succeeded) = nullptr;
    std::shared_ptr<GrpcLink> link;
  };
  void* tag(Operation& operation) {
    operation.link = shared_from_this();
    return &operation;
  }

  virtual void read_into(grpc::ByteBuffer& buffer, void* tag) = 0;
  virtual void write_from(const grpc::ByteBuffer& buffer, void* tag) = 0;
  virtual void on_read_failed() = 0;

 private:
  void start_read() final { read_into(incoming_, tag(read_)); }
  void start_write(std::string message) final;
  void take_incoming();

  grpc::ByteBuffer incoming_;
  Operation read_{[](GrpcLink& link, bool read) { read ? link.take_incoming() : link.on_read_failed(); }};
  Operation write_{[](GrpcLink& link, bool written) { link.on_written(written); }};
};

}  // namespace keel::wire
