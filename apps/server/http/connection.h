#pragma once

#include <array>
#include <atomic>
#include <chrono>

#include "os/socket.h"
#include "server/http/handler.h"

namespace keel::server {

using HttpModule = decltype(&keel_http_exchange);

/// One client's socket, with the limits on what it sends and how slowly.
class Connection final : private Exchange {
 public:
  enum class Stage : std::uint8_t { kIdle, kReading, kAnswering, kOver };

  Connection(Socket socket, Handler& handler) : socket_(std::move(socket)), handler_(handler) {}

  /// Answers requests until either side has had enough.
  void serve(HttpModule http) noexcept;

  // From any thread:
  Stage stage() const { return stage_; }
  /// Takes no request after the one that it may be in.
  void retire();
  void cut() { socket_.shut_down(); }

 private:
  using Clock = std::chrono::steady_clock;

  bool fill(Clock::time_point deadline);
  void linger();
  void release_body();

  std::size_t read(std::span<char> bytes) override;
  bool write(std::string_view bytes) override;
  std::optional<Reply> start(std::string_view method, std::string_view path) override;
  bool may_hold(std::size_t bytes) override;
  Reply answer(std::string body) override;
  Reply reject(int status) override;
  bool is_last() const override { return is_retired_; }

  Socket socket_;
  Handler& handler_;
  std::atomic<Stage> stage_ = Stage::kIdle;
  std::atomic<bool> is_retired_ = false;
  std::array<char, 16384> buffer_{};
  std::span<char> unread_;
  RequestHead head_;
  bool is_in_head_ = true;
  std::size_t allowance_ = 0;  ///< Bytes that this part of the request may still have.
  std::size_t held_ = 0;       ///< Of the body.
  Clock::time_point deadline_;
};

}  // namespace keel::server
