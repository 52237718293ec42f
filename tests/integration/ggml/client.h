#pragma once

#include <array>
#include <mutex>
#include <optional>

#include "keel/base/log.h"
#include "os/socket.h"
#include "recording.h"
#include "rpc/ggml/server.h"

// A small client of ggml's RPC protocol, written from its description and not from the worker's code.

namespace keel::test::ggml {

/// The numbers of dialect 4.0.0.
enum OpNumber : std::uint32_t {
  kNone = 0,
  kAdd = 2,
  kMul = 7,
  kSine = 12,
  kRmsNorm = 25,
  kMulMat = 29,
  kMulMatId = 30,
  kScale = 32,
  kCopyOp = 34,
  kCont = 35,
  kView = 37,
  kGetRows = 40,
  kSetRows = 42,
  kFlashAttention = 73,
  kCustom = 90,
  kGatedUnit = 95,
};

/// Those of dialect 10.
namespace op10 {
enum OpNumber : std::uint32_t {
  kAdd = 2,
  kAddId = 3,
  kSquareRoot = 9,
  kLog = 10,
  kCumulativeSum = 15,
  kArgMax = 17,
  kMulMat = 28,
  kMulMatId = 29,
  kScale = 31,
  kCopy = 33,
  kGetRows = 39,
  kSetRows = 41,
  kPad = 61,
  kCountUp = 64,
  kFlashAttention = 71,
  kGatedDeltaNet = 83,
  kUnary = 89,
  kSleep = 99,
};
}  // namespace op10

using Sizes = std::array<std::uint32_t, 4>;

struct Tensor {
  std::uint64_t buffer = 0;
  std::uint64_t address = 0;
  std::uint32_t type = 0;
  Sizes sizes{};
  Sizes strides{};
  std::uint32_t op = kNone;
  std::array<std::uint32_t, 16> parameters{};
  std::vector<Tensor> sources;
  std::vector<Tensor> viewed;  ///< One or none.

  /// The same place, as the result of an op.
  Tensor as(std::uint32_t number, std::vector<Tensor> from, float parameter = 0) const;
  Tensor with(std::size_t parameter, std::uint32_t value) const;
  Tensor view(const Sizes& view_sizes, const Sizes& view_strides, std::uint64_t offset) const;
  std::string record(std::uint64_t id = 1, const std::vector<std::uint64_t>& source_ids = {},
                     std::uint64_t viewed_id = 0) const;
};

struct Buffer {
  std::uint64_t handle = 0;
  std::uint64_t base = 0;

  /// Dense, of a type with 4 bytes unless that is F16 (1) or I64 (27).
  Tensor at(std::uint64_t offset, const Sizes& sizes, std::uint32_t type = 0) const;
};

template <class... T>
std::string packed(const T&... values) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  return bytes;
}
template <class T>
std::string bytes_in(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}
std::vector<float> floats_in(const std::string& bytes);
std::string framed(char command, const std::string& payload);
/// Only dialect 10 has an id.
std::string graph_payload(const std::vector<Tensor>& nodes, std::uint32_t device = 0,
                          std::optional<std::uint64_t> id = {});

/// Failures throw.
class Client {
 public:
  /// `greets` says hello. The client then speaks the dialect that the worker names.
  explicit Client(const Address& address, bool greets = true);

  void send_raw(const std::string& bytes) const { must(socket_.write(std::as_bytes(std::span(bytes)))); }
  std::string receive() const;
  /// Waits for the response, if the command has one.
  std::string call(char command, const std::string& payload = "") const;
  /// Whether the worker closes the connection rather than answer one more request.
  bool is_dropped() const;

  Buffer allocate(std::uint64_t size, std::uint32_t device = 0) const;
  template <class T = float>
  void set(const Tensor& tensor, const std::vector<T>& values, std::uint64_t offset = 0) const {
    call(kSet, tensor.record() + std::string(major_ >= 10 ? 1 : 0, '\0') + packed(offset) + bytes_in(values));
  }
  /// Of a dense F32 tensor.
  std::vector<float> get(const Tensor& tensor) const;
  void compute(const std::vector<Tensor>& nodes, std::uint32_t device = 0, std::uint64_t id = 0) const {
    call(kCompute, graph_payload(nodes, device, major_ >= 10 ? std::optional(id) : std::nullopt));
  }

 private:
  Socket socket_;
  mutable int major_ = 0;
};

/// A worker in this process, on a free port of loopback, and what it logs.
class Worker {
 public:
  explicit Worker(std::string_view devices = "cpu:threads=1", worker::Options options = {},
                  std::string_view dialect = "ggml-4.0.0");
  ~Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  const Address& address() const { return address_; }
  const Device& device() const { return devices_.front(); }
  std::string log() const;
  /// Meanwhile, the worker stops at its next line for the log.
  std::unique_lock<std::mutex> hold_log() const { return std::unique_lock(mutex_); }
  std::size_t programs_compiled() const;

 private:
  std::vector<Device> devices_;
  mutable std::mutex mutex_;
  std::string log_;
  std::unique_ptr<worker::Worker> server_;
  Address address_;
};

}  // namespace keel::test::ggml
