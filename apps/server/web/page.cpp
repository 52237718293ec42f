#include "server/web/page.h"

namespace keel::server::web {
namespace {

/// Nothing that a model writes can run, or make the browser call another host.
constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const char* type_of_file(std::string_view name) {
  return name.ends_with(".html")  ? "text/html; charset=utf-8"
         : name.ends_with(".css") ? "text/css; charset=utf-8"
         : name.ends_with(".svg") ? "image/svg+xml"
                                  : "text/javascript; charset=utf-8";
}

}  // namespace

std::optional<Reply> find_file(const RequestHead& head) {
  constexpr std::string_view kFolder = "/web/";
  const std::string_view path = head.path;
  if ((head.method != "GET" && head.method != "HEAD") || (path != "/" && !path.starts_with(kFolder)))
    return std::nullopt;
  const std::string_view name = path == "/" ? "index.html" : path.substr(kFolder.size());
  const std::string_view text = embedded_file(name);
  if (text.empty() && path == "/") {
    return Reply{
        404, "This build of Keel has no chat page. Build it with markdown-it and highlight.js installed.\n",
        "text/plain; charset=utf-8"};
  }
  if (text.empty()) return std::nullopt;
  return Reply{200,
               std::string(text),
               type_of_file(name),
               {{"Content-Security-Policy", kContentPolicy},
                {"X-Content-Type-Options", "nosniff"},
                {"X-DNS-Prefetch-Control", "off"},
                {"Referrer-Policy", "same-origin"},
                {"Cache-Control", "no-cache"}}};
}

}  // namespace keel::server::web
