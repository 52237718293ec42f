#include "server/http/connection.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"

namespace keel::server {
namespace {

using namespace std::chrono_literals;

constexpr auto kIdleTime = 75s;
constexpr auto kHeadTime = 20s;
constexpr auto kBodyTime = 60s;
constexpr auto kWritePatience = 60s;
constexpr auto kLingerSilence = 3s;
constexpr std::size_t kMaxHeadBytes = std::size_t{64} << 10;
constexpr std::size_t kMaxHeldBytes = std::size_t{512} << 20;

/// Of the bodies that are still arriving, on all connections. Small ones always get in.
std::atomic<std::size_t> all_held_bytes = 0;

}  // namespace

std::string_view RequestHead::header(std::string_view name) const {
  for (const std::string_view line : split(raw, '\n')) {
    if (line.find(':') == name.size() && ascii_lower(line.substr(0, name.size())) == name)
      return trim(line.substr(name.size() + 1));
  }
  return {};
}

void Connection::serve(HttpModule http) noexcept {
  static_cast<void>(guarded([&] {
    while (!is_retired_ && fill(Clock::now() + kIdleTime)) {
      stage_ = Stage::kReading;
      head_ = {};
      is_in_head_ = true;
      allowance_ = kMaxHeadBytes;
      deadline_ = Clock::now() + kHeadTime;
      const bool goes_on = http(*this);
      release_body();
      stage_ = Stage::kIdle;
      if (goes_on) continue;
      linger();
      break;
    }
    return Status();
  }));
  release_body();
  cut();
  stage_ = Stage::kOver;
}

void Connection::retire() {
  is_retired_ = true;
  if (stage_ == Stage::kIdle) cut();
}

/// Closing a socket that has unread bytes would reset it, and the client might never see its reply.
void Connection::linger() {
  socket_.finish_writing();
  const Clock::time_point deadline = Clock::now() + kBodyTime;
  do {
    unread_ = {};
  } while (fill(std::min(deadline, Clock::now() + kLingerSilence)));
}

bool Connection::fill(Clock::time_point deadline) {
  if (!unread_.empty()) return true;
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  if (timeout <= 0ms) return false;
  const Result<std::size_t> count = socket_.read_some(std::as_writable_bytes(std::span(buffer_)), timeout);
  if (count.ok()) unread_ = std::span(buffer_).first(*count);
  return count.ok();
}

std::size_t Connection::read(std::span<char> bytes) {
  if (allowance_ == 0 || !fill(deadline_)) return 0;
  const std::size_t count = std::min({bytes.size(), unread_.size(), allowance_});
  std::copy_n(unread_.begin(), count, bytes.begin());
  if (is_in_head_) head_.raw.append(unread_.data(), count);
  unread_ = unread_.subspan(count);
  allowance_ -= count;
  return count;
}

bool Connection::write(std::string_view bytes) {
  return socket_.write(std::as_bytes(std::span(bytes)), kWritePatience).ok();
}

std::optional<Reply> Connection::start(std::string_view method, std::string_view path) {
  head_.method = method;
  head_.path = path;
  is_in_head_ = false;
  allowance_ = 2 * kMaxBodyBytes;  // With the lines between chunks.
  deadline_ = Clock::now() + kBodyTime;
  return handler_.start(head_);
}

bool Connection::may_hold(std::size_t bytes) {
  held_ += bytes;
  return (all_held_bytes += bytes) <= kMaxHeldBytes || held_ <= kMaxHeadBytes;
}

void Connection::release_body() { all_held_bytes -= std::exchange(held_, 0); }

Reply Connection::answer(std::string body) {
  release_body();
  stage_ = Stage::kAnswering;
  return handler_.answer(head_, std::move(body), [this] { return socket_.has_ended(); });
}

Reply Connection::reject(int status) {
  if (status == 503)
    return handler_.refuse(head_, status, "the server is out of memory for requests. Try again later.");
  if (allowance_ == 0 && is_in_head_)
    return handler_.refuse(
        head_, 431, fmt::format("the headers are larger than the limit of {}", format_bytes(kMaxHeadBytes)));
  if (status == 413 || allowance_ == 0)
    return handler_.refuse(
        head_, 413, fmt::format("the body is larger than the limit of {}", format_bytes(kMaxBodyBytes)));
  if (Clock::now() >= deadline_)
    return handler_.refuse(head_, 408, "the request has taken too long to arrive");
  return handler_.refuse(head_, status,
                         "the request is truncated or not valid HTTP, or has a line over 8 KiB");
}

}  // namespace keel::server
