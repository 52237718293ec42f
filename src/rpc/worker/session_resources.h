#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "keel/device/device.h"
#include "rpc/wire/worker.pb.h"

namespace keel::worker {

/// One client's storages and programs, under the ids that it chose, and within its limits.
class SessionResources {
 public:
  static constexpr std::size_t kMaxStorages = std::size_t{1} << 16;
  /// Programs take host memory that no quota counts. A small one, or one with long names, counts for more.
  static constexpr std::size_t kMaxProgramNodes = std::size_t{1} << 18;

  /// The device must outlive this object.
  SessionResources(const Device& device, std::uint64_t quota) : device_(device), quota_(quota) {}

  /// Counts against the quota until the client and its programs have all let go.
  struct Storage {
    Storage(SessionResources& resources, Tensor whole, Op storage_role, std::size_t bytes);
    Storage(const Storage&) = delete;
    Storage& operator=(const Storage&) = delete;
    ~Storage();

    /// Views `size` bytes under whatever type allows that.
    Result<Tensor> bytes_at(std::size_t offset, std::size_t size) const;

    SessionResources& owner;
    Tensor tensor;
    Op role;
    std::size_t charged;
  };

  Status allocate(const rpc::Allocate& request);
  /// Returns the size of the workspace.
  Result<std::size_t> compile(const rpc::Compile& request);
  void release(std::uint64_t id);

  Result<std::shared_ptr<const Storage>> storage(std::uint64_t id) const;
  Result<Program> program(std::uint64_t id) const;

  std::uint64_t most_bytes_held() const { return most_bytes_; }

 private:
  struct Compiled {
    std::vector<std::shared_ptr<const Storage>> storages;
    Program program;
    std::size_t nodes = 0;
  };
  using Regions = google::protobuf::RepeatedPtrField<rpc::Region>;

  Status check_unused(std::uint64_t id) const;
  Result<std::vector<Tensor>> bind(const Graph& graph, std::span<const Value> values, const Regions& regions,
                                   Compiled& compiled) const;

  const Device& device_;
  std::uint64_t quota_;
  std::uint64_t bytes_ = 0;
  std::uint64_t most_bytes_ = 0;
  std::size_t storage_count_ = 0;
  std::size_t program_nodes_ = 0;
  std::map<std::uint64_t, std::shared_ptr<const Storage>> storages_;
  std::map<std::uint64_t, Compiled> programs_;
};

}  // namespace keel::worker
