#include "rpc/worker/session.h"

#include "base/checked.h"
#include "base/errors.h"
#include "os/digest.h"
#include "rpc/wire/codec.h"
#include "rpc/wire/limits.h"
#include "rpc/worker/swapped_transfer.h"

namespace keel::worker {

wire::Bytes Session::handle(std::string_view message, rpc::Reply& reply) {
  // A release gets no reply even if it cannot be parsed, or every later reply would be off by one.
  const bool is_release = wire::first_field(message) == rpc::Request::kReleaseFieldNumber;
  last_kind_ = is_release ? rpc::Request::kRelease : rpc::Request::BODY_NOT_SET;
  reads_done_ = 0;
  const Status outcome = guarded([&]() -> Status {
    rpc::Request request;
    KEEL_ASSIGN(const wire::Bytes payload, wire::decode(message, request));
    last_kind_ = request.body_case();
    KEEL_TRY(queue_.reset());
    return dispatch(request, payload, reply);
  });
  static_cast<void>(queue_.finish());  // No command may outlast the message that it points into.
  if (!outcome.ok()) wire::set_failure(outcome, reply);
  return reads_.bytes().first(reads_done_);
}

Status Session::dispatch(const rpc::Request& request, wire::Bytes payload, rpc::Reply& reply) {
  switch (request.body_case()) {
    case rpc::Request::kQuery: return query(request.query(), reply);
    case rpc::Request::kMeasure: {
      std::vector<Use> uses;
      KEEL_ASSIGN(const StorageRequest storage, wire::unpack(request.measure(), uses));
      KEEL_ASSIGN(const std::size_t bytes, device_.storage_bytes(storage));
      reply.set_bytes(bytes);
      return {};
    }
    case rpc::Request::kAllocate: return resources_.allocate(request.allocate());
    case rpc::Request::kFill: return fill(request.fill(), payload, reply);
    case rpc::Request::kCompile: {
      KEEL_ASSIGN(const std::size_t workspace, resources_.compile(request.compile()));
      reply.set_bytes(workspace);
      return {};
    }
    case rpc::Request::kBatch: return run_batch(request.batch(), payload, reply);
    case rpc::Request::kRelease: resources_.release(request.release().id()); return {};
    case rpc::Request::kPing: return device_.ping();
    case rpc::Request::kGoodbye: return {};
    case rpc::Request::kHello: return {kInvalid, "the session has begun already"};
    case rpc::Request::BODY_NOT_SET: break;
  }
  return {StatusCode::kUnsupported, "unknown request"};
}

Status Session::query(const rpc::Graph& packed, rpc::Reply& reply) const {
  KEEL_ASSIGN(const Graph graph, wire::unpack(packed));
  KEEL_ASSIGN(const Support support, device_.query(graph));
  for (const bool runs : support.runs) reply.add_runs(runs);
  reply.set_bytes(support.workspace_bytes);
  return {};
}

Status Session::fill(const rpc::Fill& request, wire::Bytes payload, rpc::Reply& reply) {
  KEEL_ASSIGN(const auto storage, resources_.storage(request.region().storage()));
  WeightCache* cache = storage->role == Op::kWeight ? cache_ : nullptr;
  std::optional<std::string> cached;
  if (!request.digest().empty()) {
    if (request.digest().size() != kSha256Bytes)
      return error(kInvalid, "a digest has {} bytes", kSha256Bytes);
    if (cache != nullptr) cached = cache->find(request.digest());
    reply.set_missing(!cached);
    if (!cached) return {};
    payload = wire::as_bytes(*cached);
  }
  if (payload.size() != request.size())
    return error(kInvalid, "the piece has {} bytes, not {}", payload.size(), request.size());
  const std::size_t offset = request.region().offset();
  const DType dtype = storage->tensor.type().dtype;
  KEEL_TRY(swaps_ ? write_swapped(queue_, {storage->tensor, offset, dtype, offset % info(dtype).block_bytes},
                                  payload)
                  : queue_.write(storage->tensor, offset, HostBuffer::wrap(payload, nullptr)).wait());
  if (cached) bytes_from_cache_ += payload.size();
  if (!cached && cache != nullptr && !payload.empty()) cache->add(payload);
  return {};
}

Status Session::run_batch(const rpc::Batch& batch, wire::Bytes payload, rpc::Reply& reply) {
  if (batch.commands_size() > wire::kMaxCommands)
    return error(StatusCode::kOutOfRange, "a batch can have at most {} commands", wire::kMaxCommands);
  struct Started {
    Event event;
    std::size_t read_bytes;  ///< Up to and with this command.
  };
  std::vector<Started> started;
  started.reserve(batch.commands().size());
  std::size_t read_bytes = 0;
  Status refusal;
  for (const rpc::Command& command : batch.commands()) {
    const Result<Event> event = start(command, payload, read_bytes);
    refusal = event.status();
    if (!refusal.ok()) break;
    started.push_back({*event, read_bytes});
  }
  static_cast<void>(queue_.finish());  // Starts them all before it waits for any.
  for (const Started& command : started) {
    KEEL_TRY(command.event.wait());
    reply.set_done(reply.done() + 1);
    reads_done_ = command.read_bytes;
  }
  return refusal;
}

Result<Event> Session::start(const rpc::Command& command, wire::Bytes& payload, std::size_t& read_bytes) {
  if (command.has_run()) return start_run(command.run());
  if (command.has_copy()) {
    KEEL_ASSIGN(const Tensor source, view(command.copy().source(), command.copy().size()));
    KEEL_ASSIGN(const Tensor destination, view(command.copy().destination(), command.copy().size()));
    return queue_.copy(source, destination);
  }
  if (!command.has_write() && !command.has_read()) return Status(StatusCode::kUnsupported, "unknown command");
  const rpc::Transfer& transfer = command.has_write() ? command.write() : command.read();
  const std::size_t size = transfer.size();
  KEEL_ASSIGN(const auto storage, resources_.storage(transfer.region().storage()));
  const std::optional<DType> dtype = dtype_from_id(transfer.dtype());
  if (!dtype) return error(StatusCode::kUnsupported, "unknown tensor type {}", transfer.dtype());
  const Blocks blocks{storage->tensor, transfer.region().offset(), *dtype, transfer.within_block()};
  if (command.has_write()) {
    if (size > payload.size())
      return error(kInvalid, "a write of {} bytes has only {} left in the payload", size, payload.size());
    const HostBuffer bytes =
        HostBuffer::wrap(std::exchange(payload, payload.subspan(size)).first(size), nullptr);
    if (!swaps_) return queue_.write(blocks.tensor, blocks.offset, bytes);
    KEEL_TRY(write_swapped(queue_, blocks, bytes.bytes()));
    return Event();
  }
  if (size > wire::kMaxPayloadBytes - read_bytes)
    return error(StatusCode::kOutOfRange, "a batch can read at most {}",
                 format_bytes(wire::kMaxPayloadBytes));
  if (reads_.size() == 0) {
    KEEL_ASSIGN(reads_, HostBuffer::allocate(wire::kMaxPayloadBytes));
  }
  read_bytes += size;
  const HostBuffer bytes = reads_.slice(read_bytes - size, size);
  if (!swaps_) return queue_.read(blocks.tensor, blocks.offset, bytes);
  KEEL_TRY(read_swapped(queue_, blocks, {bytes.mutable_data(), size}));
  return Event();
}

Result<Event> Session::start_run(const rpc::Run& run) {
  KEEL_ASSIGN(const Program program, resources_.program(run.program()));
  if (run.live_size() > wire::kMaxExtents) return Status(kInvalid, "the run has too many live sizes");
  Tensor workspace;
  if (run.has_workspace()) {
    KEEL_ASSIGN(const auto storage, resources_.storage(run.workspace().storage()));
    workspace = storage->tensor;
  }
  if (run.workspace().offset() != 0) {
    KEEL_ASSIGN(workspace, view(run.workspace(), round_up(program.workspace_bytes(), 2)));
  }
  return queue_.run(program, workspace, std::span(run.live().data(), run.live().size()));
}

Result<Tensor> Session::view(const rpc::Region& region, std::size_t size) const {
  KEEL_ASSIGN(const auto storage, resources_.storage(region.storage()));
  return storage->bytes_at(region.offset(), size);
}

}  // namespace keel::worker
