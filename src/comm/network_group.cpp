#include "comm/network_group.h"

#include <numeric>

#include "base/checked.h"
#include "comm/combine.h"

namespace keel::comm {
namespace {

/// Whether each rank sums everything, which takes one step. Otherwise each sums a chunk and then shares it,
/// which takes two, and the fewest bytes.
bool sums_in_one_step(std::uint64_t bytes, std::size_t ranks) {
  constexpr std::uint64_t kSmall = 32 << 10;
  return bytes * (ranks - 1) <= kSmall;
}

}  // namespace

Traffic all_reduce_traffic(std::uint64_t bytes, std::size_t ranks) {
  if (ranks == 1) return {};
  if (sums_in_one_step(bytes, ranks)) return {1, bytes * (ranks - 1)};
  return {2, 2 * bytes * (ranks - 1) / ranks};
}

Traffic all_gather_traffic(std::uint64_t bytes, std::size_t ranks) {
  return {ranks == 1 ? 0U : 1U, bytes * (ranks - 1) / ranks};
}

std::byte* NetworkGroup::inbox(std::size_t bytes) {
  inbox_.resize(std::max(inbox_.size(), ceil_div(bytes, sizeof(float))));
  return reinterpret_cast<std::byte*>(inbox_.data());
}

Status NetworkGroup::transfer() {
  if (failure_.ok()) failure_ = network_->transfer(sends_, receives_);
  sends_.clear();
  receives_.clear();
  return failure_;
}

Status NetworkGroup::all_reduce(std::span<float> values) {
  const bool one_step = sums_in_one_step(values.size_bytes(), size());
  const auto part = [&](std::size_t owner) {
    const Chunk chunk = one_step ? Chunk{0, values.size()} : chunk_of(values.size(), owner, size());
    return values.subspan(chunk.begin, chunk.size);
  };
  const std::span<float> own = part(rank());
  auto* room = reinterpret_cast<float*>(inbox(own.size_bytes() * (size() - 1)));
  terms_.assign(size(), own.data());
  // Each rank starts with its next neighbour, so that they do not all send to the same one at once.
  for (std::size_t step = 1; step < size(); ++step, room += own.size()) {
    const std::size_t peer = (rank() + step) % size();
    sends_.push_back({peer, std::as_bytes(part(peer))});
    receives_.push_back({peer, std::as_writable_bytes(std::span(room, own.size()))});
    terms_[peer] = room;
  }
  KEEL_TRY(transfer());
  add_in_order(terms_, {&terms_[rank()], 1}, {0, own.size()});
  if (one_step) return {};
  for (std::size_t step = 1; step < size(); ++step) {
    const std::size_t peer = (rank() + step) % size();
    sends_.push_back({peer, std::as_bytes(own)});
    receives_.push_back({peer, std::as_writable_bytes(part(peer))});
  }
  return transfer();
}

Status NetworkGroup::all_gather(std::span<const std::byte> own, std::size_t rows,
                                std::span<const std::size_t> widths, std::span<std::byte> all) {
  std::byte* room = inbox(rows * std::accumulate(widths.begin(), widths.end(), std::size_t{0}) - own.size());
  parts_.assign(size(), own.data());
  for (std::size_t step = 1; step < size(); ++step) {
    const std::size_t peer = (rank() + step) % size();
    sends_.push_back({peer, own});
    receives_.push_back({peer, {room, rows * widths[peer]}});
    parts_[peer] = room;
    room += rows * widths[peer];
  }
  KEEL_TRY(transfer());
  interleave_rows(parts_, rows, widths, all);
  return {};
}

Status NetworkGroup::broadcast(std::span<std::byte> bytes, std::size_t root) {
  if (rank() != root) receives_.push_back({root, bytes});
  for (std::size_t step = 1; rank() == root && step < size(); ++step)
    sends_.push_back({(root + step) % size(), bytes});
  return transfer();
}

void NetworkGroup::cancel(const Status& cause) noexcept {
  if (failure_.ok()) failure_ = cause;
}

Status NetworkGroup::leave() {
  KEEL_TRY(failure_);
  failure_ = {StatusCode::kCancelled, "this rank has left its job"};
  return network_->leave();
}

}  // namespace keel::comm
