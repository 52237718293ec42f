#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "keel/base/host_buffer.h"
#include "keel/graph/graph.h"

// Plain data that applications and backends share.

namespace keel {

/// A device as a user names it: `DRIVER[:INDEX][:key=value]...`, such as `cpu:threads=4:memory=2G`.
struct DeviceSpec {
  std::string driver;  ///< In lower case.
  int index = 0;
  std::vector<std::pair<std::string, std::string>> options;

  static Result<DeviceSpec> parse(std::string_view text) noexcept;
  /// Several, with separators. It also takes llama.cpp's names: CUDA0 is cuda:0, `none` is `cpu`, and `auto`,
  /// like an empty text, is no list.
  static Result<std::vector<DeviceSpec>> parse_list(std::string_view text, char separator = ',') noexcept;
  /// The value of an option, or null.
  const std::string* option(std::string_view key) const noexcept;
};

struct DeviceInfo {
  std::string name;         ///< Opens the device again, such as "cpu" or "opencl:1".
  std::string description;  ///< Such as the processor's name.
  /// Devices that draw on the same memory give the same name; "host" is the machine's RAM.
  std::string memory_pool;
  std::uint64_t memory_total = 0;
  std::uint64_t memory_available = 0;  ///< When the device was listed or opened.
  /// Abilities and settings for people to read, such as {"isa", "avx2"} and {"threads", "8"}.
  std::vector<std::pair<std::string, std::string>> properties;
  /// Whether Keel may choose the device when the user names none. False for test devices, and for
  /// those that only borrow the host's processor.
  bool automatic = false;
  /// The most that the device may hold, whatever is free in its pool.
  std::uint64_t memory_limit = UINT64_MAX;
  std::string address;              ///< The HOST:PORT of its worker; empty for a device of this process.
  bool shares_host_memory = false;  ///< Whether it takes `StorageRequest::shares_contents`.
};

struct DriverReport {
  std::string name;
  std::vector<DeviceInfo> devices;
  Status absence;  ///< Why there are no devices, if there are none.
};

/// Everything that a device may consider when it chooses the layout of a new storage.
struct StorageRequest {
  TensorType type;
  /// kWeight and kState let the device lay the tensor out for its `uses`. kInput asks for plain
  /// storage, which holds canonical bytes and takes views of any type.
  Op role = Op::kInput;
  /// A hint, from `Graph::uses`. Any other use stays correct, though it may be slower.
  std::span<const Use> uses;
  /// The initial canonical bytes, or empty for zeros. A device may keep a read-only buffer instead
  /// of copying it, and evicts what it has copied.
  HostBuffer contents;
  std::string_view name;  ///< For error messages.
  /// If set, gives a text that stands for exactly these contents, in any process on this machine, or none
  /// if it can no longer vouch for them. It lets a device remember what it has derived from them.
  std::function<std::string()> origin;
  /// If set, gives some rows of the contents again, on any thread, for as long as the storage is in use. A
  /// device whose layout is lossy can keep this in place of a copy, and `storage_bytes` may depend on whether
  /// it is set.
  std::function<Result<HostBuffer>(std::int64_t first_row, std::int64_t rows)> reread;
  /// For plain storage: `contents`, writable and 64-byte aligned, is the storage's own memory. Devices that
  /// are given the same buffer pass values without a copy, and only events order their use of it.
  bool shares_contents = false;
};

/// What a device says about a graph, before anything is allocated.
struct Support {
  std::vector<bool> runs;  ///< For each node. A device that claims an op must compute it correctly.
  /// Of a program whose weights and state were allocated for this graph's uses. Meaningful only if
  /// every node runs.
  std::size_t workspace_bytes = 0;

  /// Fails with kUnsupported, naming the first node that does not run.
  Status check_complete(const Graph& graph) const noexcept;
};

}  // namespace keel
