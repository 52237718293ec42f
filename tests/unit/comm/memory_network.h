#pragma once

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "comm/network.h"

namespace keel::test {

/// Runs `body(rank)` on a thread for each rank, and waits.
inline void on_every_rank(std::size_t ranks, const std::function<void(std::size_t)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) threads.emplace_back(body, rank);
}

/// A network between threads, which counts what rank 0 does.
class MemoryNetwork {
 public:
  explicit MemoryNetwork(std::size_t size) : size_(size) {}
  std::unique_ptr<comm::Network> end(std::size_t rank) { return std::make_unique<End>(*this, rank); }

  std::size_t steps = 0;
  std::size_t bytes_sent = 0;

 private:
  class End final : public comm::Network {
   public:
    End(MemoryNetwork& network, std::size_t rank) : network_(network), rank_(rank) {}
    std::size_t rank() const override { return rank_; }
    std::size_t size() const override { return network_.size_; }
    Status leave() override { return {}; }

    Status transfer(std::span<const Send> sends, std::span<const Receive> receives) override {
      std::unique_lock lock(network_.mutex_);
      network_.steps += rank_ == 0 ? 1 : 0;
      for (const auto& [to, bytes] : sends) {
        network_.queues_[{rank_, to}].emplace_back(bytes.begin(), bytes.end());
        network_.bytes_sent += rank_ == 0 ? bytes.size() : 0;
      }
      network_.arrived_.notify_all();
      for (const auto& [from, bytes] : receives) {
        auto& queue = network_.queues_[{from, rank_}];
        network_.arrived_.wait(lock, [&] { return !queue.empty(); });
        if (queue.front().size() != bytes.size()) return {StatusCode::kInternal, "out of step"};
        std::ranges::copy(queue.front(), bytes.begin());
        queue.pop_front();
      }
      return {};
    }

   private:
    MemoryNetwork& network_;
    std::size_t rank_;
  };

  std::size_t size_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::map<std::pair<std::size_t, std::size_t>, std::deque<std::vector<std::byte>>> queues_;
};

}  // namespace keel::test
