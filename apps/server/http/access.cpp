#include "server/http/access.h"

#include <algorithm>
#include <span>

#include "base/errors.h"
#include "base/strings.h"

namespace keel::server {
namespace {

/// Takes a time that says nothing of where they differ.
bool is_same_secret(std::string_view given, std::string_view secret) {
  volatile std::size_t difference = given.size() ^ secret.size();
  for (std::size_t i = 0; i < given.size(); ++i)
    difference = difference | static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

/// No name server decides what these stand for.
bool is_fixed_name(std::string_view name) {
  return name == "localhost" || name.ends_with(".localhost") || name.starts_with('[') ||
         name.find_first_not_of("0123456789.") == std::string::npos;
}

bool lists(std::span<const std::string> allowed, std::string_view given) {
  return std::ranges::any_of(allowed,
                             [&](std::string_view listed) { return listed == "*" || listed == given; });
}

}  // namespace

std::optional<std::size_t> Access::find_key(const RequestHead& head) const {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view authorization = head.header("authorization");
  const std::string_view given = ascii_lower(authorization).starts_with(kScheme)
                                     ? trim(authorization.substr(kScheme.size()))
                                     : head.header("x-api-key");
  if (keys.empty()) return 0;
  const auto key =
      std::ranges::find_if(keys, [&](std::string_view each) { return is_same_secret(given, each); });
  return key != keys.end() ? std::optional<std::size_t>(key - keys.begin()) : std::nullopt;
}

std::string Access::objection(const RequestHead& head) const {
  const std::string authority = ascii_lower(head.header("host"));
  const std::string host(split(authority, ':').front());
  // The server's own page may call it. But any page can point its own name at this server.
  const std::string_view origin = head.header("origin");
  const bool is_own_page = (origin == "http://" + authority || origin == "https://" + authority) &&
                           (!keys.empty() || is_fixed_name(host) || std::ranges::count(hosts, host) > 0);
  if (!origin.empty() && !is_own_page && !lists(origins, origin))
    return fmt::format("the origin '{}' may not call this server. Start it with --cors ORIGIN.",
                       printable(origin));
  if (is_fixed_name(host) || lists(hosts, host)) return {};
  return fmt::format("under the name '{}', this server needs --api-key or --allow-host", printable(host));
}

void Access::add_cors_headers(const RequestHead& head, Reply& reply) const {
  const std::string_view origin = head.header("origin");
  if (origin.empty() || !lists(origins, origin)) return;
  reply.headers.insert(reply.headers.end(),
                       {{"Access-Control-Allow-Origin", std::string(origin)}, {"Vary", "Origin"}});
  if (head.method != "OPTIONS") return;
  reply.headers.insert(reply.headers.end(), {{"Access-Control-Allow-Methods", "GET, POST, DELETE"},
                                             {"Access-Control-Allow-Headers",
                                              std::string(head.header("access-control-request-headers"))},
                                             {"Access-Control-Max-Age", "600"}});
}

}  // namespace keel::server
