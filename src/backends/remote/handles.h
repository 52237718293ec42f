#pragma once

#include "backends/remote/connection.h"
#include "keel/device/backend.h"

// What the client has of a storage or a program: the id under which the worker holds it.

namespace keel::remote {

class Handle {
 public:
  explicit Handle(Connection& connection) : connection_(connection), id_(connection.next_id()) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { connection_.release(id_); }

  std::uint64_t id() const { return id_; }

 private:
  Connection& connection_;
  std::uint64_t id_;
};

struct Storage final : backend::Storage {
  explicit Storage(Connection& connection) : handle(connection) {}

  Handle handle;
};

struct Program final : backend::Program {
  explicit Program(Connection& connection) : handle(connection) {}
  std::size_t workspace_bytes() const override { return workspace; }

  Handle handle;
  std::size_t workspace = 0;
};

inline void pack_region(backend::Region region, rpc::Region& out) {
  out.set_storage(static_cast<const Storage*>(region.storage)->handle.id());
  out.set_offset(region.offset);
}

}  // namespace keel::remote
