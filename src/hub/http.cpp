#include "hub/http.h"

#include <algorithm>
#include <array>
#include <new>

#include "base/errors.h"
#include "base/strings.h"
#include "hub/curl_api.h"
#include "keel/base/version.h"

namespace keel::hub {
namespace {

constexpr std::size_t kMaxHeaderBytes = 1 << 20;
constexpr std::size_t kMaxErrorBytes = 1 << 16;
constexpr long kBufferBytes = 1 << 18;

/// What libcurl's callbacks share during one request.
class Transfer {
 public:
  Transfer(const Request& request, Reporter& reporter, Outcome& outcome)
      : request_(request), reporter_(reporter), outcome_(outcome) {}

  /// Whether a callback ended the request, in which case the outcome already says why.
  bool stopped() const { return stopped_; }

  static std::size_t on_header(char* data, std::size_t /*one*/, std::size_t size, void* self) {
    return static_cast<Transfer*>(self)->step(&Transfer::take_header, {data, size}) ? size : 0;
  }
  static std::size_t on_body(char* data, std::size_t /*one*/, std::size_t size, void* self) {
    return static_cast<Transfer*>(self)->step(&Transfer::take_body, {data, size}) ? size : 0;
  }
  static int on_tick(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return static_cast<Transfer*>(self)->step(&Transfer::check_alive, {}) ? 0 : 1;
  }

 private:
  using Clock = std::chrono::steady_clock;

  /// No exception may cross libcurl.
  bool step(Result<bool> (Transfer::*action)(std::string_view), std::string_view data) noexcept {
    if (stopped_) return false;
    const Result<bool> go_on = guarded([&] { return (this->*action)(data); });
    if (!data.empty()) last_heard_ = Clock::now();
    outcome_.status = go_on.status();
    stopped_ = !go_on.ok() || !*go_on;
    return !stopped_;
  }

  Result<bool> take_header(std::string_view line) {
    header_bytes_ += line.size();
    if (header_bytes_ > kMaxHeaderBytes)
      return Status(StatusCode::kBadData, "the server's headers never end");
    Response& response = outcome_.response;
    if (line.starts_with("HTTP/")) {
      const std::vector<std::string_view> words = split(trim(line), ' ');
      response = {.code = words.size() < 2 ? 0 : parse_number<int>(words[1]).value_or(0)};
    } else if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      response.headers[ascii_lower(line.substr(0, colon))] = trim(line.substr(colon + 1));
    }
    return true;
  }

  Result<bool> take_body(std::string_view piece) {
    Response& response = outcome_.response;
    if (response.successful()) return request_.sink(response, piece);
    response.error_text += piece;
    return response.error_text.size() < kMaxErrorBytes;
  }

  Result<bool> check_alive(std::string_view /*nothing*/) {
    KEEL_TRY(reporter_.poll());
    if (Clock::now() - last_heard_ <= request_.timeout) return true;
    outcome_.transient = true;
    return error(StatusCode::kIoError, "timed out: the server was silent for {:g} s",
                 request_.timeout.count());
  }

  const Request& request_;
  Reporter& reporter_;
  Outcome& outcome_;
  Clock::time_point last_heard_ = Clock::now();
  std::size_t header_bytes_ = 0;
  bool stopped_ = false;
};

void explain(CURLcode code, std::string_view detail, Outcome& outcome) {
  switch (code) {
    case CURLE_OUT_OF_MEMORY: throw std::bad_alloc();
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      outcome.status = error(StatusCode::kIoError,
                             "cannot verify the server's certificate ({}). Install ca-certificates, or point "
                             "CURL_CA_BUNDLE at your organisation's certificates.",
                             printable(detail));
      return;
    default: outcome.status = {StatusCode::kIoError, printable(detail)}; outcome.transient = true;
  }
}

}  // namespace

std::string_view Response::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

Result<Http> Http::create(const Settings& settings, Reporter& reporter) {
  KEEL_TRY(curl_api().status());
  Handle handle(curl_api()->easy_init(), curl_api()->easy_cleanup);
  if (!handle) throw std::bad_alloc();
  return Http(std::move(handle), settings, reporter);
}

Outcome Http::send(const Request& request) {
  const CurlApi& curl = *curl_api();
  Outcome outcome;
  Transfer transfer(request, reporter_, outcome);
  std::array<char, CURL_ERROR_SIZE> detail{};
  std::unique_ptr<curl_slist, decltype(curl.slist_free_all)> headers(nullptr, curl.slist_free_all);
  if (!request.token.empty()) {
    headers.reset(curl.slist_append(nullptr, ("Authorization: Bearer " + request.token).c_str()));
    if (!headers) throw std::bad_alloc();
  }

  const auto set = [&](CURLoption option, auto value) {
    // A build of libcurl that lacks one of these options works without it.
    if (curl.easy_setopt(handle_.get(), option, value) == CURLE_OUT_OF_MEMORY) throw std::bad_alloc();
  };
  const auto set_text = [&](CURLoption option, const std::string& text) {
    if (!text.empty()) set(option, text.c_str());
  };
  set_text(CURLOPT_URL, request.url);
  set_text(CURLOPT_RANGE, request.range);
  set_text(CURLOPT_USERAGENT, fmt::format("keel/{}", version()));
  set_text(CURLOPT_CAINFO, settings_.ca_file);
  set_text(CURLOPT_PROXY_CAINFO, settings_.ca_file);
  set_text(CURLOPT_CAPATH, settings_.ca_folder);
  set_text(CURLOPT_PROXY_CAPATH, settings_.ca_folder);
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_NOBODY, request.sink ? 0L : 1L);
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TCP_KEEPALIVE, 1L);
  set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  set(CURLOPT_BUFFERSIZE, kBufferBytes);
  set(CURLOPT_ERRORBUFFER, detail.data());
  set(CURLOPT_HEADERFUNCTION, &Transfer::on_header);
  set(CURLOPT_HEADERDATA, &transfer);
  set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
  set(CURLOPT_WRITEDATA, &transfer);
  set(CURLOPT_XFERINFOFUNCTION, &Transfer::on_tick);
  set(CURLOPT_XFERINFODATA, &transfer);
  set(CURLOPT_NOPROGRESS, 0L);

  // The handle outlives this call, and must not keep pointers into it.
  const std::unique_ptr<void, decltype(curl.easy_reset)> forget_options(handle_.get(), curl.easy_reset);
  const CURLcode code = curl.easy_perform(handle_.get());
  if (code != CURLE_OK && !transfer.stopped()) {
    explain(code, detail[0] != '\0' ? detail.data() : curl.easy_strerror(code), outcome);
  }
  const char* redirect = nullptr;
  if (curl.easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &redirect) == CURLE_OK && redirect != nullptr) {
    outcome.response.redirect = redirect;
  }
  return outcome;
}

Result<std::string> Http::origin_of(const std::string& url) {
  KEEL_TRY(curl_api().status());
  const CurlApi& curl = *curl_api();
  const std::unique_ptr<CURLU, decltype(curl.url_cleanup)> parsed(curl.url(), curl.url_cleanup);
  if (!parsed) throw std::bad_alloc();
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl.url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(curl.free)> owner(text, curl.free);
    return ascii_lower(text != nullptr ? text : "");
  };
  const bool valid = curl.url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK;
  const std::string scheme = valid ? part(CURLUPART_SCHEME) : "";
  if (scheme != "http" && scheme != "https") {
    return Status(StatusCode::kInvalidArgument, "not a URL that starts with http:// or https://");
  }
  return fmt::format("{}://{}:{}", scheme, part(CURLUPART_HOST), part(CURLUPART_PORT));
}

}  // namespace keel::hub
