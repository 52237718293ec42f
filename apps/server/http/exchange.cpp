// cpp-httplib parses and writes HTTP. The sockets are Keel's, since the library's own loop has no deadline
// for a whole request, no limit on its headers, and no way to tell a handler that its client has gone.

#include "server/http/exchange.h"

#include <httplib.h>

namespace keel::server {
namespace {

// The library's versions differ in which of these are virtual, so none says `override`.
// NOLINTBEGIN(modernize-use-override)
class ExchangeStream final : public httplib::Stream {
 public:
  explicit ExchangeStream(Exchange& exchange) : exchange_(exchange) {}

  ssize_t read(char* bytes, size_t size) {
    const std::size_t count = exchange_.read({bytes, size});
    return count > 0 ? static_cast<ssize_t>(count) : -1;
  }
  ssize_t write(const char* bytes, size_t size) {
    return exchange_.write({bytes, size}) ? static_cast<ssize_t>(size) : -1;
  }
  bool is_readable() const { return true; }
  bool is_writable() const { return true; }
  bool wait_readable() const { return true; }
  bool wait_writable() const { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  socket_t socket() const { return 0; }
  time_t duration() const { return 0; }

 private:
  Exchange& exchange_;
};
// NOLINTEND(modernize-use-override)

class OneRequest final : public httplib::Server {
 public:
  explicit OneRequest(Exchange& exchange) : exchange_(exchange) {
    svr_sock_ = 0;  // Without a socket, the library takes itself to be stopping, and cuts streams off.
    set_pre_routing_handler([this](const httplib::Request&, httplib::Response& response) {
      if (early_reply_) put(*std::move(early_reply_), response);
      return early_reply_ ? HandlerResponse::Handled : HandlerResponse::Unhandled;
    });
    Post("/", [this](const httplib::Request&, httplib::Response& response,
                     const httplib::ContentReader& reader) { put(read_and_answer(reader), response); });
    set_exception_handler([this](const httplib::Request&, httplib::Response& response,
                                 const std::exception_ptr&) { put(exchange_.reject(503), response); });
    set_error_handler(HandlerWithResponse([this](const httplib::Request&, httplib::Response& response) {
      if (has_replied_) return HandlerResponse::Unhandled;
      put(exchange_.reject(response.status), response);
      return HandlerResponse::Unhandled;
    }));
    set_post_routing_handler([this](const httplib::Request&, httplib::Response& response) {
      for (const char* name : {"Keep-Alive", "Connection", "Accept-Ranges"}) response.headers.erase(name);
      is_last_ = is_last_ || has_unread_bytes_ || exchange_.is_last();
      response.set_header("Connection", is_last_ ? "close" : "keep-alive");
      if (!response.body.empty() && !response.has_header("Content-Length"))
        response.set_header("Content-Length", std::to_string(response.body.size()));
    });
  }
  OneRequest(const OneRequest&) = delete;
  OneRequest& operator=(const OneRequest&) = delete;
  ~OneRequest() override { svr_sock_ = INVALID_SOCKET; }

  template <class Self>
  static bool serve(Self& self) {
    ExchangeStream stream(self.exchange_);
    const auto start = [&self](httplib::Request& request) { self.start(request); };
    if constexpr (requires { self.process_request(stream, false, self.is_last_, start); }) {
      return self.process_request(stream, false, self.is_last_, start) && !self.is_last_;
    } else {
      return self.process_request(stream, "", 0, "", 0, false, self.is_last_, start) && !self.is_last_;
    }
  }

 private:
  void start(httplib::Request& request) {
    const std::string length = request.get_header_value("Content-Length");
    const bool is_chunked = request.has_header("Transfer-Encoding");
    const bool is_plain = request.get_header_value_count("Content-Length") + (is_chunked ? 1 : 0) <= 1 &&
                          length.find_first_not_of("0123456789") == std::string::npos;
    const unsigned long long size = std::strtoull(length.c_str(), nullptr, 10);
    has_unread_bytes_ = is_chunked || size > 0 || !is_plain;
    early_reply_ = exchange_.start(request.method, request.path);
    if (!early_reply_ && (!is_plain || size > kMaxBodyBytes))
      early_reply_ = exchange_.reject(is_plain ? 413 : 400);
    if (early_reply_) request.headers.erase("Expect");
    if (!is_chunked && length.empty()) request.set_header("Content-Length", "0");
    // Any body is JSON, and replies are neither compressed nor cut. The library's routes are std::regex.
    for (const char* name : {"Content-Type", "Accept-Encoding"}) request.headers.erase(name);
    request.ranges.clear();
    request.path = "/";
  }

  Reply read_and_answer(const httplib::ContentReader& reader) {
    std::string body;
    int refusal = 400;
    has_unread_bytes_ = !reader([&](const char* bytes, std::size_t size) {
      refusal = body.size() + size > kMaxBodyBytes ? 413 : exchange_.may_hold(size) ? 400 : 503;
      if (refusal == 400) body.append(bytes, size);
      return refusal == 400;
    });
    return has_unread_bytes_ ? exchange_.reject(refusal) : exchange_.answer(std::move(body));
  }

  void put(Reply reply, httplib::Response& response) {
    has_replied_ = true;
    response.status = reply.status;
    for (const auto& [name, value] : reply.headers) response.set_header(name, value);
    if (!reply.body.empty()) response.set_content(reply.body, reply.content_type);
    if (!reply.stream) return;
    response.set_chunked_content_provider(
        reply.content_type,
        [stream = std::move(reply.stream)](std::size_t /*offset*/, httplib::DataSink& sink) {
          const bool is_whole = stream([&](std::string_view bytes) {
            return bytes.empty() || sink.write(bytes.data(), bytes.size());
          });
          if (is_whole) sink.done();
          return is_whole;
        });
  }

  Exchange& exchange_;
  std::optional<Reply> early_reply_;
  bool has_replied_ = false;
  bool has_unread_bytes_ = true;
  bool is_last_ = false;
};

}  // namespace
}  // namespace keel::server

bool keel_http_exchange(keel::server::Exchange& exchange) {
  keel::server::OneRequest request(exchange);
  return keel::server::OneRequest::serve(request);
}
