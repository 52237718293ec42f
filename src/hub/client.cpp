#include "hub/client.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/errors.h"
#include "base/strings.h"
#include "formats/json_file.h"
#include "hub/names.h"
#include "hub/refusal.h"
#include "keel/base/log.h"

namespace keel::hub {
namespace {

constexpr int kMaxRedirects = 10;
constexpr std::size_t kMaxListingBytes = std::size_t{32} << 20;
/// A longer list of siblings may have been cut short, so the repository's tree is read instead.
constexpr std::size_t kMaxSiblings = 1000;
constexpr int kMaxPages = 1000;
constexpr Seconds kMaxBackoff{30};
/// The hub counts requests in windows of five minutes.
constexpr Seconds kMaxAskedWait{600};

bool is_transient(int code) { return code == 408 || code == 429 || code >= 500; }

/// `W/"abc"` and `"abc"` are `abc`.
std::string_view bare_etag(std::string_view etag) {
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  if (etag.starts_with('"')) etag.remove_prefix(1);
  if (etag.ends_with('"')) etag.remove_suffix(1);
  return etag;
}

/// How long the server asks the client to wait, or 0. The hub sends `RateLimit: "api";r=0;t=55`.
Seconds asked_wait(const Response& response) {
  const std::vector<std::string_view> limit = list_items(response.header("ratelimit"), ';');
  for (const std::string_view parameter : limit) {
    if (response.code != 429 || !parameter.starts_with("t=") || std::ranges::count(limit, "r=0") == 0)
      continue;
    const std::string_view seconds = parameter.substr(2, parameter.find(',') - 2);
    return Seconds(parse_number<unsigned>(seconds).value_or(0) + 1.0);  // The hub rounds down.
  }
  return Seconds(parse_number<unsigned>(response.header("retry-after")).value_or(0));
}

/// The target of `Link: <URL>; rel="next"`, or nothing.
std::string next_page_url(const Response& response) {
  const std::string_view links = response.header("link");
  const std::size_t relation = links.find("rel=\"next\"");
  const std::size_t begin = links.rfind('<', relation);
  if (relation == std::string_view::npos || begin == std::string_view::npos) return {};
  return std::string(links.substr(begin + 1, links.find('>', begin) - begin - 1));
}

void add_file(const Json& name, Revision& revision) {
  if (is_safe_path(name.string().value_or(""))) revision.files.emplace(name.string().value_or(""));
}

/// Where in the file the body of a response starts.
Result<std::uint64_t> body_offset(const Response& response, std::uint64_t file_size) {
  std::string_view first = "0";
  std::string_view total = response.header("content-length");
  if (response.code == 206) {
    const std::string_view range = response.header("content-range");  // "bytes FIRST-LAST/TOTAL"
    first = range.substr(0, range.find('-'));
    first.remove_prefix(first.find(' ') + 1);
    total = range.substr(range.find('/') + 1);
  }
  const auto offset = parse_number<std::uint64_t>(first);
  if (!offset) return Status(StatusCode::kBadData, "the server's Content-Range makes no sense");
  if (const auto size = parse_number<std::uint64_t>(total); size && *size != file_size) {
    return error(StatusCode::kBadData,
                 "the server sends {} bytes for a file of {}. A proxy may have put a web page in its place.",
                 *size, file_size);
  }
  return *offset;
}

}  // namespace

Client::Client(Http http, const Settings& settings, std::string origin, std::string repository,
               Reporter& reporter)
    : http_(std::move(http)),
      settings_(settings),
      origin_(std::move(origin)),
      repository_(std::move(repository)),
      reporter_(reporter) {}

Result<Client> Client::create(const Settings& settings, std::string repository, Reporter& reporter) {
  KEEL_ASSIGN(Http http, Http::create(settings, reporter));
  Result<std::string> origin = Http::origin_of(settings.endpoint);
  KEEL_TRY(origin.status().within("HF_ENDPOINT"));
  return Client(std::move(http), settings, *std::move(origin), std::move(repository), reporter);
}

Result<Client::Page> Client::read_page(const std::string& url, bool brief) {
  std::string text;
  std::string next_url;
  const Request request{.url = url,
                        .timeout = brief ? std::min(settings_.metadata_timeout, settings_.brief_timeout)
                                         : settings_.metadata_timeout,
                        .sink = [&](const Response&, std::string_view piece) -> Result<bool> {
                          if (text.append(piece).size() <= kMaxListingBytes) return true;
                          return error(StatusCode::kOutOfRange,
                                       "the hub's list of files is larger than the limit of {}",
                                       format_bytes(kMaxListingBytes));
                        }};
  KEEL_TRY(retry(brief ? 1 : settings_.attempts, [&](int&) {
    text.clear();
    Outcome outcome = follow(request);
    next_url = next_page_url(outcome.response);
    return outcome;
  }));
  KEEL_ASSIGN(Json json, formats::parse_json_file(text, "the hub's list of files"));
  return Page{std::move(json), std::move(next_url)};
}

Status Client::list_tree(Revision& revision, bool brief) {
  std::string url = fmt::format("{}/api/models/{}/tree/{}?recursive=true", settings_.endpoint, repository_,
                                revision.commit);
  for (int pages = 0; !url.empty(); ++pages) {
    if (pages == kMaxPages)
      return error(StatusCode::kOutOfRange, "the hub's list of files has more than {} pages", kMaxPages);
    KEEL_ASSIGN(const Page page, read_page(url, brief));
    if (!page.json.is_array())
      return {StatusCode::kBadData, "the hub's answer has no valid commit and files. Check HF_ENDPOINT."};
    for (const Json& entry : page.json.elements()) {
      if (entry["type"].string() == "file") add_file(entry["path"], revision);
    }
    url = page.next_url;
  }
  return {};
}

Result<Revision> Client::list(const std::string& ref, bool brief) {
  KEEL_ASSIGN(const Page page, read_page(fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint,
                                                     repository_, encode_path(ref, true)),
                                         brief));
  Revision revision{std::string(page.json["sha"].string().value_or(""))};
  if (!is_safe_id(revision.commit))
    return Status(StatusCode::kBadData, "the hub's answer has no valid commit and files. Check HF_ENDPOINT.");
  const std::vector<Json> siblings = page.json["siblings"].elements();
  for (const Json& sibling : siblings) add_file(sibling["rfilename"], revision);
  if (!page.json["siblings"].is_array() || siblings.size() >= kMaxSiblings)
    KEEL_TRY(list_tree(revision, brief));
  return revision;
}

Result<RemoteFile> Client::locate(const std::string& commit, const std::string& name) {
  const Request request{
      .url = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, repository_, commit, encode_path(name)),
      .timeout = settings_.metadata_timeout};
  // The hub describes a file in the redirect to its storage, whose own ETag means something else.
  std::string etag;
  std::optional<std::uint64_t> size;
  const auto observe = [&](const Response& response) {
    if (etag.empty()) etag = bare_etag(response.header("x-linked-etag"));
    if (!size) size = parse_number<std::uint64_t>(response.header("x-linked-size"));
    if (response.successful()) {
      if (etag.empty()) etag = bare_etag(response.header("etag"));
      if (!size) size = parse_number<std::uint64_t>(response.header("content-length"));
    }
    return !etag.empty() && size;
  };
  KEEL_TRY(retry(settings_.attempts, [&](int&) { return follow(request, observe); }));
  if (!is_safe_id(etag) || !size) {
    return Status(StatusCode::kBadData,
                  "the hub gave no valid ETag and size. Check HF_ENDPOINT and the proxy.");
  }
  return RemoteFile{request.url, etag, *size};
}

Status Client::read(const RemoteFile& file, std::uint64_t begin, std::uint64_t end,
                    const std::function<Status(std::string_view)>& sink) {
  if (begin >= end) return {};
  return retry(settings_.attempts, [&](int& failures) {
    Request request{.url = file.url, .timeout = settings_.download_timeout};
    if (end < file.size) {
      request.range = fmt::format("{}-{}", begin, end - 1);
    } else if (begin > 0) {
      request.range = fmt::format("{}-", begin);
    }
    std::optional<std::uint64_t> position;
    request.sink = [&](const Response& response, std::string_view piece) -> Result<bool> {
      if (!position) {
        KEEL_ASSIGN(position, body_offset(response, file.size));
        if (*position > begin)
          return Status(StatusCode::kBadData, "the server sent the wrong range of bytes");
      }
      const std::uint64_t known = std::min<std::uint64_t>(begin - *position, piece.size());
      const std::string_view fresh = piece.substr(known, end - begin);
      *position += piece.size();
      if (fresh.empty()) return *position <= end;
      KEEL_TRY(sink(fresh));
      begin += fresh.size();
      failures = 0;
      return *position <= end;
    };
    Outcome outcome = follow(request);
    if (begin == end && outcome.transient) return Outcome();
    if (begin < end && outcome.status.ok()) {
      return Outcome{
          error(StatusCode::kIoError, "the download was truncated at {} of {} bytes", begin, file.size),
          true};
    }
    return outcome;
  });
}

Outcome Client::follow(Request request, const Observer& satisfied) {
  bool encrypted = false;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    const Result<std::string> origin = Http::origin_of(request.url);
    if (!origin.ok() || (encrypted && !origin->starts_with("https:"))) {
      return {Status(StatusCode::kBadData, "refusing a redirect to an unencrypted or invalid address")};
    }
    encrypted = origin->starts_with("https:");
    request.token = *origin == origin_ ? settings_.token : "";

    Outcome outcome = http_.send(request);
    const Response& response = outcome.response;
    ever_answered_ = ever_answered_ || response.code != 0;
    if (outcome.transient) outcome.status = outcome.status.within("no complete answer from " + *origin);
    if (!outcome.status.ok()) return outcome;
    if (!response.successful() && response.redirect.empty()) {
      return {refusal(response, *origin), is_transient(response.code), response};
    }
    if ((satisfied && satisfied(response)) || response.successful()) return outcome;
    request.url = response.redirect;
  }
  return {
      error(StatusCode::kIoError, "more than {} redirects. Check HF_ENDPOINT and the proxy.", kMaxRedirects)};
}

Status Client::refusal(const Response& response, const std::string& origin) const {
  if (origin == origin_) return explain_refusal(response, repository_, !settings_.token.empty());
  return error(StatusCode::kIoError, "the hub redirected to {}, which answered {}", origin,
               describe(response));
}

Status Client::retry(int attempts, const std::function<Outcome(int& failures)>& attempt) {
  for (int failures = 0;;) {
    const Outcome outcome = attempt(failures);
    if (!outcome.transient) return outcome.status;
    // A machine without a network hears so after one more try, not after all of them.
    if (++failures >= (ever_answered_ ? attempts : std::min(attempts, 2))) {
      return error(StatusCode::kIoError, "{}. Check the network, the proxy and HF_ENDPOINT, and try again.",
                   outcome.status.message());
    }
    const Seconds asked = asked_wait(outcome.response);
    if (asked > kMaxAskedWait) {
      return error(StatusCode::kIoError,
                   "{}, and asks to wait {:g} s. Try again then, or set HF_TOKEN for a higher limit.",
                   outcome.status.message(), asked.count());
    }
    if (asked > Seconds(2))
      log_message(LogLevel::kInfo, fmt::format("waiting {:g} s, as the hub asks", asked.count()));
    const Seconds backoff = settings_.first_retry_delay * std::exp2(failures - 1);
    KEEL_TRY(reporter_.sleep(std::max(asked, std::min(backoff, kMaxBackoff))));
  }
}

}  // namespace keel::hub
