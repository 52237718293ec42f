#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "comm/mpi/entry.h"
#include "keel/base/cause.h"
#include "os/threads.h"

namespace keel::comm {
namespace {

using Clock = std::chrono::steady_clock;

enum Tag : std::uint8_t { kData, kHeartbeat, kGoodbye };

constexpr std::chrono::milliseconds kTick{100};
/// Over TCP, Open MPI asks before it sends 64 KiB or more. The answer waits behind the other direction's
/// data, which would halve a link's rate.
constexpr std::size_t kLongestMessage = std::size_t{60} << 10;

Status checked(int code) {
  if (code == MPI_SUCCESS) return {};
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return error(StatusCode::kIoError, "MPI failed: {}", text.data());
}

/// Every rank sends heartbeats, from a thread of its own while it computes. So a slow rank is told from one
/// that has stopped or is cut off. Silence is counted in this rank's own ticks: a job may be suspended whole.
class MpiNetwork final : public Network {
 public:
  MpiNetwork(int rank, int size, double timeout_seconds)
      : rank_(rank),
        peers_(size),
        timeout_seconds_(timeout_seconds),
        timeout_ticks_(std::max<std::int64_t>(
            static_cast<std::int64_t>(std::chrono::duration<double>(timeout_seconds) / kTick), 4)) {}
  ~MpiNetwork() override { stop_watching(); }

  std::size_t rank() const override { return rank_; }
  std::size_t size() const override { return peers_.size(); }

  Status start_watching() {
    KEEL_ASSIGN(watcher_, start_thread([this] { watch(); }));
    return {};
  }

  Status transfer(std::span<const Send> sends, std::span<const Receive> receives) override {
    const std::lock_guard lock(mutex_);
    if (failure_.ok()) failure_ = guarded([&] { return post(sends, receives); });
    if (failure_.ok()) failure_ = guarded([&] { return complete(); });
    return failure_;
  }

  Status leave() override {
    stop_watching();
    KEEL_TRY(failure_);
    leaving_ = true;
    KEEL_TRY(broadcast(kGoodbye));
    for (std::size_t peer = 0; peer < size(); ++peer) {
      while (peer != rank_ && !peers_[peer].has_left) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        KEEL_TRY(listen());
        KEEL_TRY(keep_watch_on(peer));
      }
    }
    return {};
  }

  Status shut_down() override { return checked(MPI_Finalize()); }

 private:
  struct Peer {
    std::int64_t last_heard = 0;  ///< In ticks.
    bool has_left = false;
    MPI_Request heartbeat = MPI_REQUEST_NULL;
  };
  struct Pending {
    MPI_Request request;
    std::size_t peer;
    int expected;  ///< Bytes to receive; -1 for a send.
  };

  Status post(std::span<const Send> sends, std::span<const Receive> receives) {
    const auto piece = [](auto bytes, std::size_t at) {
      return static_cast<int>(std::min(bytes.size() - at, kLongestMessage));
    };
    pending_.clear();
    for (const auto& [from, bytes] : receives) {
      for (std::size_t at = 0; at < bytes.size(); at += kLongestMessage) {
        Pending& next = pending_.emplace_back(Pending{MPI_REQUEST_NULL, from, piece(bytes, at)});
        KEEL_TRY(checked(MPI_Irecv(&bytes[at], next.expected, MPI_BYTE, static_cast<int>(from), kData,
                                   MPI_COMM_WORLD, &next.request)));
      }
    }
    for (const auto& [to, bytes] : sends) {
      for (std::size_t at = 0; at < bytes.size(); at += kLongestMessage) {
        Pending& next = pending_.emplace_back(Pending{MPI_REQUEST_NULL, to, -1});
        KEEL_TRY(checked(MPI_Isend(&bytes[at], piece(bytes, at), MPI_BYTE, static_cast<int>(to), kData,
                                   MPI_COMM_WORLD, &next.request)));
      }
    }
    return {};
  }

  Status complete() {
    constexpr int kEagerPolls = 64;
    for (auto& [request, peer, expected] : pending_) {
      MPI_Status outcome{};
      const std::int64_t started = ticks_;
      for (int polls = 0, done = 0;; polls = std::min(polls + 1, kEagerPolls)) {
        KEEL_TRY(checked(MPI_Test(&request, &done, &outcome)));
        if (done != 0) break;
        if (polls < kEagerPolls) continue;
        KEEL_TRY(keep_watch_on(peer));
        // The ranks of an idle server wait here.
        ticks_ - started < 2 ? std::this_thread::yield()
                             : std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      int received = -1;
      if (expected >= 0) KEEL_TRY(checked(MPI_Get_count(&outcome, MPI_BYTE, &received)));
      if (received != expected) return error(StatusCode::kInternal, "rank {} is out of step", peer);
      if (expected >= 0)
        peers_[peer].last_heard = ticks_;  // On a slow link, heartbeats wait behind the data.
    }
    return {};
  }

  Status keep_watch_on(std::size_t peer) {
    KEEL_TRY(tick_if_due());
    if (ticks_ - peers_[peer].last_heard <= timeout_ticks_) return {};
    // That peer may have given up on another, which is then the cause.
    for (std::size_t other = 0; other < size(); ++other) {
      if (other != rank_ && !peers_[other].has_left && peers_[other].last_heard < peers_[peer].last_heard)
        peer = other;
    }
    return error(StatusCode::kIoError, "rank {} has been silent for {} s. Check its machine and the network.",
                 peer, timeout_seconds_)
        .with_cause(Cause::kRankTimedOut);
  }

  Status tick_if_due() {
    const Clock::time_point now = Clock::now();
    if (now < next_tick_) return {};
    next_tick_ = now + kTick;
    if (++ticks_ % (timeout_ticks_ / 4) == 0 && !leaving_) KEEL_TRY(broadcast(kHeartbeat));
    return listen();
  }

  /// A peer that has not taken its last heartbeat gets no other.
  Status broadcast(Tag tag) {
    for (std::size_t peer = 0; peer < size(); ++peer) {
      if (peer == rank_) continue;
      MPI_Request& request = peers_[peer].heartbeat;
      int sent = 0;
      KEEL_TRY(checked(MPI_Test(&request, &sent, MPI_STATUS_IGNORE)));
      if (sent == 0 && tag == kHeartbeat) continue;
      if (sent == 0) KEEL_TRY(checked(MPI_Request_free(&request)));
      KEEL_TRY(
          checked(MPI_Isend(nullptr, 0, MPI_BYTE, static_cast<int>(peer), tag, MPI_COMM_WORLD, &request)));
      if (tag == kGoodbye) KEEL_TRY(checked(MPI_Request_free(&request)));
    }
    return {};
  }

  Status listen() {
    for (const Tag tag : {kHeartbeat, kGoodbye}) {
      for (;;) {
        int found = 0;
        MPI_Status status{};
        KEEL_TRY(checked(MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &found, &status)));
        if (found == 0) break;
        KEEL_TRY(checked(MPI_Recv(nullptr, 0, MPI_BYTE, status.MPI_SOURCE, tag, MPI_COMM_WORLD, &status)));
        peers_[status.MPI_SOURCE].last_heard = ticks_;
        peers_[status.MPI_SOURCE].has_left |= tag == kGoodbye;
      }
    }
    return {};
  }

  /// After a failure MPI is not called again: it could still write to buffers that are gone.
  void watch() {
    std::unique_lock lock(mutex_);
    while (!stopped_.wait_for(lock, kTick, [&] { return stopping_; })) {
      if (failure_.ok()) failure_ = guarded([&] { return tick_if_due(); });
    }
  }

  void stop_watching() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    stopped_.notify_one();
    if (watcher_.joinable()) watcher_.join();
  }

  std::size_t rank_;
  std::vector<Peer> peers_;
  double timeout_seconds_;
  std::int64_t timeout_ticks_;  ///< In ticks.
  std::thread watcher_;

  std::mutex mutex_;  ///< Held around every call of MPI while the watcher lives.
  std::condition_variable stopped_;
  bool stopping_ = false;
  bool leaving_ = false;
  std::vector<Pending> pending_;
  std::int64_t ticks_ = 0;
  Clock::time_point next_tick_;
  Status failure_;
};

Result<std::unique_ptr<Network>> connect(double timeout_seconds) {
  int threading = 0;
  KEEL_TRY(checked(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading)));
  if (threading < MPI_THREAD_SERIALIZED)
    return Status(StatusCode::kUnsupported, "this MPI cannot be called from two threads");
  KEEL_TRY(checked(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)));
  int rank = 0;
  int size = 0;
  KEEL_TRY(checked(MPI_Comm_rank(MPI_COMM_WORLD, &rank)));
  KEEL_TRY(checked(MPI_Comm_size(MPI_COMM_WORLD, &size)));
  auto network = std::make_unique<MpiNetwork>(rank, size, timeout_seconds);
  KEEL_TRY(network->start_watching());
  return network;
}

}  // namespace
}  // namespace keel::comm

keel::comm::MpiConnector* keel_mpi_connector() { return keel::comm::connect; }
