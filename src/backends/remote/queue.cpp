#include "backends/remote/queue.h"

#include <algorithm>
#include <list>

#include "backends/remote/handles.h"
#include "base/errors.h"
#include "rpc/wire/limits.h"

namespace keel::remote {
namespace {

/// A command of the front end, or one piece of a long transfer.
struct Part {
  rpc::Command::KindCase kind;
  backend::Region source;
  backend::Region destination;  ///< The workspace of a run.
  std::size_t size = 0;
  std::byte* host = nullptr;  ///< Written only by a read.
  const Program* program = nullptr;
  std::span<const std::int64_t> live;
  std::uint64_t command = 0;  ///< Its number in the queue.
};

void pack_part(const Part& part, rpc::Command& out) {
  if (part.kind == rpc::Command::kRun) {
    rpc::Run& run = *out.mutable_run();
    run.set_program(part.program->handle.id());
    if (part.destination.storage != nullptr) pack_region(part.destination, *run.mutable_workspace());
    run.mutable_live()->Add(part.live.begin(), part.live.end());
  } else if (part.kind == rpc::Command::kCopy) {
    pack_region(part.source, *out.mutable_copy()->mutable_source());
    pack_region(part.destination, *out.mutable_copy()->mutable_destination());
    out.mutable_copy()->set_size(part.size);
  } else {
    const bool reads = part.kind == rpc::Command::kRead;
    rpc::Transfer& transfer = reads ? *out.mutable_read() : *out.mutable_write();
    const backend::Region& region = reads ? part.source : part.destination;
    pack_region(region, *transfer.mutable_region());
    transfer.set_size(part.size);
    transfer.set_dtype(static_cast<std::uint32_t>(region.dtype));
    transfer.set_within_block(static_cast<std::uint32_t>(region.within_block));
  }
}

/// The parts of one message.
class Batch {
 public:
  bool is_open() const { return !sent_; }
  bool takes(std::size_t host_bytes) const {
    return is_open() && parts_.size() < wire::kMaxCommands && host_bytes_ + host_bytes <= wire::kPieceBytes;
  }
  bool ends_before(std::uint64_t command) const { return parts_.empty() || parts_.back().command < command; }
  bool starts_after(std::uint64_t command) const {
    return !parts_.empty() && parts_.front().command > command;
  }
  Connection::RequestId request_id() const { return request_id_; }

  void add(const Part& part, std::size_t host_bytes) {
    parts_.push_back(part);
    host_bytes_ += host_bytes;
  }
  void withdraw(std::uint64_t command) {
    while (!parts_.empty() && parts_.back().command == command) parts_.pop_back();
  }

  /// The batch must then stay in place until its request id is answered.
  void send(Connection& connection) noexcept {
    if (std::exchange(sent_, true)) return;
    const Result<Connection::RequestId> posted = guarded([&] {
      rpc::Request request;
      std::vector<wire::Bytes> payload;
      for (const Part& part : parts_) {
        pack_part(part, *request.mutable_batch()->add_commands());
        if (part.kind == rpc::Command::kWrite) payload.emplace_back(part.host, part.size);
      }
      return connection.post(
          request, payload,
          [this, &connection](const Status& outcome, const rpc::Reply& reply, wire::Bytes read) {
            failure_ = outcome;
            if (!receive(reply.done(), read)) failure_ = connection.misbehaved();
          });
    });
    if (!posted.ok()) failure_ = posted.status();
    request_id_ = posted.ok() ? *posted : 0;
  }

  /// Once answered.
  Status outcome(std::uint64_t command) const {
    return done_ < parts_.size() && parts_[done_].command <= command ? failure_ : Status();
  }

 private:
  bool receive(std::size_t done, wire::Bytes read) {
    if (done > parts_.size() || (done < parts_.size() && failure_.ok())) return false;
    for (; done_ < done; ++done_) {
      const Part& part = parts_[done_];
      if (part.kind != rpc::Command::kRead) continue;
      if (read.size() < part.size) return false;
      std::copy_n(read.data(), part.size, part.host);
      read = read.subspan(part.size);
    }
    return true;
  }

  std::vector<Part> parts_;
  std::size_t host_bytes_ = 0;
  bool sent_ = false;
  Connection::RequestId request_id_ = 0;
  std::size_t done_ = 0;  ///< The parts that succeeded.
  Status failure_;
};

class Queue final : public backend::Queue {
 public:
  explicit Queue(Connection& connection) : connection_(connection) {}

  Status write(backend::Region destination, std::span<const std::byte> bytes) override {
    return start({rpc::Command::kWrite, {}, destination, bytes.size(), const_cast<std::byte*>(bytes.data())});
  }
  Status read(backend::Region source, std::span<std::byte> bytes) override {
    return start({rpc::Command::kRead, source, {}, bytes.size(), bytes.data()});
  }
  Status copy(backend::Region source, backend::Region destination, std::size_t size) override {
    return start({rpc::Command::kCopy, source, destination, size});
  }
  Status run(backend::Program& program, backend::Region workspace,
             std::span<const std::int64_t> live) override {
    return start({.kind = rpc::Command::kRun,
                  .destination = workspace,
                  .program = &static_cast<Program&>(program),
                  .live = live});
  }

  bool oldest_finished() override {
    for (const Batch& batch : batches_) {
      if (batch.starts_after(oldest_)) break;
      if (batch.is_open() || !connection_.is_answered(batch.request_id())) return false;
    }
    return true;
  }

  Status finish_oldest() override {
    // What has been started since goes out too, so that the worker has it when this one ends.
    batches_.back().send(connection_);
    Status outcome;
    for (const Batch& batch : batches_) {
      if (batch.starts_after(oldest_)) break;
      connection_.await(batch.request_id());
      if (outcome.ok()) outcome = batch.outcome(oldest_);
    }
    ++oldest_;
    while (!batches_.empty() && batches_.front().ends_before(oldest_)) batches_.pop_front();
    return outcome;
  }

 private:
  Status start(Part part) {
    part.command = next_;
    Status added = guarded([&] {
      add_in_pieces(part);
      return Status();
    });
    if (added.ok()) {
      ++next_;
      return added;
    }
    // A command that was not started must leave its arguments alone from now on.
    for (Batch& batch : batches_) {
      connection_.await(batch.request_id());
      batch.withdraw(next_);
    }
    return added;
  }

  void add_in_pieces(Part part) {
    if (part.kind != rpc::Command::kWrite && part.kind != rpc::Command::kRead) return add(part, 0);
    backend::Region& region = part.kind == rpc::Command::kRead ? part.source : part.destination;
    std::size_t left = part.size;
    do {
      part.size = std::min(left, wire::kPieceBytes);
      add(part, part.size);
      region.offset += part.size;
      region.within_block = (region.within_block + part.size) % info(region.dtype).block_bytes;
      part.host += part.size;
      left -= part.size;
    } while (left > 0);
  }

  void add(const Part& part, std::size_t host_bytes) {
    if (batches_.empty() || !batches_.back().takes(host_bytes)) {
      if (!batches_.empty()) batches_.back().send(connection_);
      batches_.emplace_back();
    }
    batches_.back().add(part, host_bytes);
  }

  Connection& connection_;
  std::list<Batch> batches_;  ///< Those with unfinished commands. Only the last may be open.
  std::uint64_t oldest_ = 0;
  std::uint64_t next_ = 0;
};

}  // namespace

std::unique_ptr<backend::Queue> make_queue(Connection& connection) {
  return std::make_unique<Queue>(connection);
}

}  // namespace keel::remote
