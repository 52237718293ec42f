#include "rpc/worker/session_resources.h"

#include <algorithm>

#include "base/errors.h"
#include "keel/base/cause.h"
#include "rpc/wire/codec.h"
#include "tensor/traits.h"

namespace keel::worker {

SessionResources::Storage::Storage(SessionResources& resources, Tensor whole, Op storage_role,
                                   std::size_t bytes)
    : owner(resources), tensor(std::move(whole)), role(storage_role), charged(bytes) {
  ++owner.storage_count_;
  owner.bytes_ += charged;
  owner.most_bytes_ = std::max(owner.most_bytes_, owner.bytes_);
}

SessionResources::Storage::~Storage() {
  --owner.storage_count_;
  owner.bytes_ -= charged;
}

Result<Tensor> SessionResources::Storage::bytes_at(std::size_t offset, std::size_t size) const {
  TensorType unit{tensor.type().dtype, {1, tensor.type().shape.row_size()}};
  // Plain storage may hold any type. F8_E4M3 stands for single bytes.
  if (role == Op::kInput) unit = {(offset | size) % 2 == 0 ? DType::kF16 : DType::kF8_E4M3, {1, 1}};
  if (size > tensor.bytes() || size % unit.bytes() != 0) {
    return error(kInvalid, "{} bytes at offset {} are not a view of {}", size, offset,
                 to_string(tensor.type()));
  }
  unit.shape[0] = static_cast<std::int64_t>(size / unit.bytes());
  return tensor.view(unit, offset);
}

Status SessionResources::check_unused(std::uint64_t id) const {
  if (id != 0 && !storages_.contains(id) && !programs_.contains(id)) return {};
  return error(kInvalid, "the id {} is not free", id);
}

Status SessionResources::allocate(const rpc::Allocate& request) {
  KEEL_TRY(check_unused(request.id()));
  if (storage_count_ == kMaxStorages)
    return error(StatusCode::kOutOfRange, "a client can hold at most {} storages", kMaxStorages);
  std::vector<Use> uses;
  KEEL_ASSIGN(const StorageRequest wanted, wire::unpack(request.storage(), uses));
  KEEL_ASSIGN(const std::size_t bytes, device_.storage_bytes(wanted));
  if (bytes > quota_ - bytes_) {
    return error(StatusCode::kOutOfMemory,
                 "out of memory: {} is left of this client's quota of {}. Raise the worker's quota.",
                 format_bytes(quota_ - bytes_), format_bytes(quota_))
        .with_cause(Cause::kQuotaExceeded);
  }
  KEEL_ASSIGN(Tensor tensor, device_.allocate(wanted));
  storages_.emplace(request.id(),
                    std::make_shared<const Storage>(*this, std::move(tensor), wanted.role, bytes));
  return {};
}

Result<std::vector<Tensor>> SessionResources::bind(const Graph& graph, std::span<const Value> values,
                                                   const Regions& regions, Compiled& compiled) const {
  if (std::ssize(values) != regions.size())
    return error(kInvalid, "{} regions were given for {} values", regions.size(), values.size());
  std::vector<Tensor> tensors;
  for (const rpc::Region& region : regions) {
    KEEL_ASSIGN(compiled.storages.emplace_back(), storage(region.storage()));
    KEEL_ASSIGN(Tensor view,
                compiled.storages.back()->tensor.view(graph[values[tensors.size()]].type, region.offset()));
    tensors.push_back(std::move(view));
  }
  return tensors;
}

Result<std::size_t> SessionResources::compile(const rpc::Compile& request) {
  KEEL_TRY(check_unused(request.id()));
  KEEL_ASSIGN(const Graph graph, wire::unpack(request.graph()));
  Compiled compiled{.nodes = std::max({graph.nodes().size(), request.ByteSizeLong() / 256, std::size_t{4}})};
  if (compiled.nodes > kMaxProgramNodes - program_nodes_)
    return error(StatusCode::kOutOfRange, "a client's programs can have {} nodes in all", kMaxProgramNodes);
  KEEL_ASSIGN(const auto parameters, bind(graph, graph.parameters(), request.parameters(), compiled));
  KEEL_ASSIGN(const auto outputs, bind(graph, graph.outputs(), request.outputs(), compiled));
  KEEL_ASSIGN(compiled.program, device_.compile(graph, parameters, outputs));
  const Compiled& kept = programs_.emplace(request.id(), std::move(compiled)).first->second;
  program_nodes_ += kept.nodes;
  return kept.program.workspace_bytes();
}

void SessionResources::release(std::uint64_t id) {
  storages_.erase(id);
  if (const auto compiled = programs_.extract(id)) program_nodes_ -= compiled.mapped().nodes;
}

Result<std::shared_ptr<const SessionResources::Storage>> SessionResources::storage(std::uint64_t id) const {
  if (const auto found = storages_.find(id); found != storages_.end()) return found->second;
  return error(StatusCode::kNotFound, "this client has no storage {}", id);
}

Result<Program> SessionResources::program(std::uint64_t id) const {
  if (const auto found = programs_.find(id); found != programs_.end()) return found->second.program;
  return error(StatusCode::kNotFound, "this client has no program {}", id);
}

}  // namespace keel::worker
