#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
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
  /// Parses a list of specs. It also accepts llama.cpp's names: `CUDA0` means `cuda:0`, and `none` means
  /// `cpu`. `auto` and an empty text both give an empty list.
  static Result<std::vector<DeviceSpec>> parse_list(std::string_view text, char separator = ',') noexcept;
  /// Returns the value of an option, or null if the spec does not have it.
  const std::string* option(std::string_view key) const noexcept;
};

struct DeviceInfo {
  std::string name;         ///< The name that opens this device, such as "cpu" or "opencl:1".
  std::string description;  ///< Such as the processor's name.
  /// Devices that share physical memory report the same pool name. "host" is the machine's RAM.
  std::string memory_pool;
  std::uint64_t memory_total = 0;
  std::uint64_t memory_available = 0;  ///< At the time when the device was listed or opened.
  /// Abilities and settings for people to read, such as {"isa", "avx2"} and {"threads", "8"}. Keel itself
  /// reads "matmul_bits", and {"batch_invariant", "yes"}, which promises that no result depends on the batch.
  std::vector<std::pair<std::string, std::string>> properties;
  /// Whether Keel may choose the device when the user names none. It is false for test devices, and for
  /// devices that really run on the host's processor, such as PoCL's.
  bool automatic = false;
  /// The most bytes that the device may hold, however much is free in its pool.
  std::uint64_t memory_limit = UINT64_MAX;
  std::string address;              ///< The HOST:PORT of its worker; empty for a device of this process.
  bool shares_host_memory = false;  ///< Whether the device supports `StorageRequest::shares_contents`.
  bool reads_on_demand = false;     ///< Whether the device supports `StorageRequest::on_demand`.
  /// Where a GPU is, such as "pci:0000:01:00" or "integrated". A GPU that several drivers offer has the same
  /// location under each, so Keel chooses it only once.
  std::string location;
};

struct DriverReport {
  std::string name;
  std::vector<DeviceInfo> devices;
  Status absence;  ///< Why there are no devices, if there are none.
};

/// How a device reads a weight while programs run, in place of reading it when it is allocated.
struct OnDemand {
  /// How many of the weight's matrices the device may keep. It reads any other whenever an op needs it.
  std::int64_t kept_matrices = 0;
  /// Hints about rows: that they will be read soon, and that they have been. Either may be empty. They work
  /// on any thread, and do not wait.
  std::function<void(std::int64_t first_row, std::int64_t rows)> prefetch;
  std::function<void(std::int64_t first_row, std::int64_t rows)> evict;
};

/// Everything that a device may consider when it chooses the layout of a new storage.
struct StorageRequest {
  TensorType type;
  /// kWeight and kState let the device choose a layout that suits the `uses`. kInput asks for plain storage,
  /// which holds canonical bytes and can be viewed as any type.
  Op role = Op::kInput;
  /// The ops that will use the tensor, from `Graph::uses`. This is only a hint: any other use stays correct,
  /// though it may be slower.
  std::span<const Use> uses;
  /// The initial canonical bytes, or an empty buffer for zeros. A device may keep a read-only buffer instead
  /// of copying it. A device that copies the bytes calls `evict` on them, so that a mapped file does not stay
  /// resident.
  HostBuffer contents;
  std::string_view name;  ///< For error messages.
  /// If set, returns a text that identifies exactly these contents, in any process on this machine. It
  /// returns an empty text if the contents may have changed. A device can use the text as a key to cache what
  /// it derives from the contents, such as their digests.
  std::function<std::string()> origin;
  /// If set, reads some rows of the original contents again. It works on any thread, for as long as the
  /// storage is in use. A device whose layout is lossy can keep this function instead of a copy of the
  /// contents, so `storage_bytes` may depend on whether it is set.
  std::function<Result<HostBuffer>(std::int64_t first_row, std::int64_t rows)> reread;
  /// For plain storage only: makes `contents`, which must be writable and 64-byte aligned, the storage's own
  /// memory. Devices that are given the same buffer exchange values without a copy. The front end does not
  /// track such a buffer, so the caller must order its uses with events.
  bool shares_contents = false;
  /// For a weight with `reread` and without `contents`: the device reads rows when it needs them. The results
  /// have the same bits as otherwise. Such a tensor cannot be written.
  std::optional<OnDemand> on_demand;
};

/// What a device says about a graph, before anything is allocated.
struct Support {
  /// Whether the device runs each node of the graph. A device that claims a node must compute it correctly.
  std::vector<bool> runs;
  /// The workspace that the program will need, if its weights and state were allocated for this graph's uses.
  /// It is meaningful only if the device runs every node.
  std::size_t workspace_bytes = 0;

  /// Fails with kUnsupported unless the device runs every node, and names the first node that it does not.
  Status check_complete(const Graph& graph) const noexcept;
};

}  // namespace keel
