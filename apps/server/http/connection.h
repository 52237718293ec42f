#pragma once

// Boost 1.74 lacks this include.
#include <utility>
// Only listener.cpp includes this file, since Boost.Beast is slow to compile.
#include <boost/asio/post.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http.hpp>

#include <atomic>
#include <future>
#include <sstream>

#include "base/errors.h"
#include "base/strings.h"
#include "os/socket.h"
#include "server/http/gzip.h"
#include "server/http/handler.h"

namespace keel::server {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;

/// One client. Boost.Beast parses its requests, and enforces their limits and deadlines. The connection's own
/// thread runs the handler, and waits for each read and write, which the listener's I/O thread carries out.
class Connection {
 public:
  enum class Stage : std::uint8_t { kIdle, kReading, kAnswering, kOver };

  Connection(asio::ip::tcp::socket socket, Handler& handler)
      : stream_(std::make_shared<beast::tcp_stream>(std::move(socket))), handler_(handler) {}

  /// Answers requests until either side has had enough.
  void serve() noexcept {
    static_cast<void>(guarded([&] {
      while (!is_retired_ && (buffer_.size() > 0 || read_some(kIdleTime))) {
        stage_ = Stage::kReading;
        const bool goes_on = exchange();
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

  // From any thread:
  Stage stage() const { return stage_; }
  /// Takes no request after the one that it may be in.
  void retire() {
    is_retired_ = true;
    if (stage_ == Stage::kIdle) cut();
  }
  void cut() noexcept {
    is_cut_ = true;
    static_cast<void>(guarded([&] {
      asio::post(stream_->get_executor(), [stream = stream_] { stream->close(); });
      return Status();
    }));
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Parser = http::request_parser<http::string_body>;

  static constexpr std::chrono::seconds kIdleTime{75};
  static constexpr std::chrono::seconds kHeadTime{20};
  static constexpr std::chrono::seconds kBodyTime{60};
  static constexpr std::chrono::seconds kWritePatience{60};
  static constexpr std::chrono::seconds kLingerSilence{3};
  static constexpr std::size_t kMaxHeadBytes = std::size_t{64} << 10;
  static constexpr std::size_t kMaxBodyBytes = std::size_t{16} << 20;
  static constexpr std::size_t kMaxHeldBytes = std::size_t{512} << 20;

  /// Has the I/O thread start an operation, and waits for it. At the deadline, the stream closes.
  template <class Start>
  std::pair<beast::error_code, std::size_t> await(Clock::time_point deadline, const Start& start) {
    std::promise<std::pair<beast::error_code, std::size_t>> promise;
    auto outcome = promise.get_future();
    asio::post(stream_->get_executor(), [&, done = std::move(promise)]() mutable {
      stream_->expires_at(deadline);
      start([done = std::move(done)](beast::error_code error, std::size_t bytes) mutable {
        done.set_value({error, bytes});
      });
    });
    return outcome.get();
  }

  bool read_some(Clock::duration patience) {
    const auto room = buffer_.prepare(kMaxHeadBytes / 4);
    const auto [error, bytes] =
        await(Clock::now() + patience, [&](auto done) { stream_->async_read_some(room, std::move(done)); });
    buffer_.commit(bytes);
    return !error;
  }

  bool write(std::string_view rest) {
    while (!rest.empty()) {
      const auto [error, bytes] = await(Clock::now() + kWritePatience, [&](auto done) {
        stream_->async_write_some(asio::buffer(rest.data(), rest.size()), std::move(done));
      });
      if (error) return false;
      rest.remove_prefix(bytes);
    }
    return true;
  }

  /// Closing a socket that has unread bytes would reset it, and the client might never see its reply.
  void linger() {
    const Clock::time_point deadline = Clock::now() + kBodyTime;
    await(deadline, [&](auto done) {
      beast::error_code error;
      // NOLINTNEXTLINE(bugprone-unused-return-value,cert-err33-c): the result is in `error` too.
      stream_->socket().shutdown(asio::socket_base::shutdown_send, error);
      done(error, 0);
    });
    do {
      buffer_.clear();
    } while (Clock::now() < deadline && read_some(kLingerSilence));
  }

  void release_body() { all_held_bytes -= std::exchange(held_, 0); }

  Reply refusal_for(const RequestHead& head, beast::error_code error) {
    if (error == http::error::header_limit || error == http::error::buffer_overflow)
      return handler_.refuse(
          head, 431, fmt::format("the headers are larger than the limit of {}", format_bytes(kMaxHeadBytes)));
    if (error == http::error::body_limit)
      return handler_.refuse(
          head, 413, fmt::format("the body is larger than the limit of {}", format_bytes(kMaxBodyBytes)));
    if (error == http::error::bad_alloc)
      return handler_.refuse(head, 503, "the server is out of memory for requests. Try again later.");
    return handler_.refuse(head, 400, "the request is truncated or not valid HTTP: " + error.message());
  }

  Reply read_and_answer(const RequestHead& head, Parser& parser) {
    const Clock::time_point deadline = Clock::now() + kBodyTime;
    if (beast::iequals(parser.get()[http::field::expect], "100-continue"))
      write("HTTP/1.1 100 Continue\r\n\r\n");
    std::string& body = parser.get().body();
    while (!parser.is_done()) {
      auto [error, bytes] = await(
          deadline, [&](auto done) { http::async_read_some(*stream_, buffer_, parser, std::move(done)); });
      held_ += bytes;
      const std::size_t all_held = all_held_bytes += bytes;
      // Small bodies always get in.
      if (all_held > kMaxHeldBytes && held_ > kMaxHeadBytes) error = http::error::bad_alloc;
      if (error) return refusal_for(head, error);
    }
    if (const std::string coding = ascii_lower(head.header("content-encoding"));
        !coding.empty() && coding != "identity") {
      std::optional<std::string> plain =
          coding == "gzip" || coding == "deflate" ? gunzip(body, kMaxBodyBytes) : std::nullopt;
      if (!plain)
        return handler_.refuse(head, 415, "the body's Content-Encoding must be intact gzip or deflate");
      if (plain->size() > kMaxBodyBytes) return refusal_for(head, http::error::body_limit);
      body = *std::move(plain);
    }
    release_body();
    stage_ = Stage::kAnswering;
    return handler_.answer(head, std::move(body), [this, socket = stream_->socket().native_handle()] {
      return is_cut_ || has_peer_left(socket);
    });
  }

  /// One request and its reply. Returns whether the connection can carry another.
  bool exchange() {
    Parser parser;
    parser.header_limit(kMaxHeadBytes);
    parser.body_limit(UINT64_MAX);
    const beast::error_code error = await(Clock::now() + kHeadTime, [&](auto done) {
                                      http::async_read_header(*stream_, buffer_, parser, std::move(done));
                                    }).first;
    const auto& request = parser.get();
    const std::string target(request.target());
    RequestHead head{std::string(request.method_string()), target.substr(0, target.find('?'))};
    head.query = target.substr(std::min(head.path.size() + 1, target.size()));
    for (const auto& field : request)
      head.headers.emplace(ascii_lower(std::string(field.name_string())), field.value());
    std::optional<Reply> reply = error ? refusal_for(head, error) : handler_.start(head);
    parser.body_limit(kMaxBodyBytes);
    if (!reply && parser.content_length().value_or(0) > kMaxBodyBytes)
      reply = refusal_for(head, http::error::body_limit);
    if (!reply) reply = read_and_answer(head, parser);
    release_body();

    const bool is_chunked = reply->stream && request.version() > 10;
    const bool goes_on =
        !error && parser.is_done() && parser.keep_alive() && !is_retired_ && (is_chunked || !reply->stream);
    http::response<http::empty_body> response;
    response.result(static_cast<unsigned>(reply->status));
    for (const auto& [name, value] : reply->headers) response.insert(name, value);
    response.set(http::field::content_type, reply->content_type);
    response.set(http::field::connection, goes_on ? "keep-alive" : "close");
    reply->stream ? response.chunked(is_chunked) : response.content_length(reply->body.size());
    std::ostringstream text;
    text << response.base() << (head.method == "HEAD" ? "" : reply->body);
    if (!write(text.view())) return false;
    if (!reply->stream) return goes_on;
    const auto send = [&](std::string_view bytes) {
      return write(is_chunked ? fmt::format("{:x}\r\n{}\r\n", bytes.size(), bytes) : bytes);
    };
    return reply->stream([&](std::string_view bytes) { return bytes.empty() || send(bytes); }) && send({}) &&
           goes_on;
  }

  /// Of the bodies that are still arriving, on all connections.
  static inline std::atomic<std::size_t> all_held_bytes = 0;

  std::shared_ptr<beast::tcp_stream> stream_;
  Handler& handler_;
  beast::flat_buffer buffer_{2 * kMaxHeadBytes};
  std::atomic<Stage> stage_ = Stage::kIdle;
  std::atomic<bool> is_retired_ = false;
  std::atomic<bool> is_cut_ = false;
  std::size_t held_ = 0;
};

}  // namespace keel::server
