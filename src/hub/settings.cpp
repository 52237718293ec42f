#include "hub/settings.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/log.h"
#include "os/files.h"

namespace keel::hub {
namespace {

void warn_ignored(std::string_view what, std::string_view why) {
  log_message(LogLevel::kWarning, fmt::format("ignoring {}: {}", what, why));
}

class Variables {
 public:
  explicit Variables(const Environment& environment) : environment_(environment) {}

  /// The first that is set.
  std::string text(std::initializer_list<const char*> names) const {
    for (const char* name : names) {
      if (const char* value = environment_(name); value != nullptr && *value != '\0') return value;
    }
    return {};
  }

  bool flag(std::initializer_list<const char*> names) const {
    const std::string value = ascii_lower(trim(text(names)));
    return value == "1" || value == "on" || value == "yes" || value == "true";
  }

  Seconds seconds(const char* name, Seconds fallback) const {
    const std::string value = text({name});
    const double number = parse_number<double>(trim(value)).value_or(0);
    if (number > 0) return Seconds(number);
    if (!value.empty()) warn_ignored(name, "it is not a positive number of seconds");
    return fallback;
  }

  /// The first that is set, with `~`, `$NAME` and `${NAME}` expanded, or else `parent`/`child`.
  std::string path(std::initializer_list<const char*> names, const std::string& parent,
                   std::string_view child) const {
    std::string value = text(names);
    if (value.empty()) return parent.empty() ? parent : fmt::format("{}/{}", parent, child);
    if (value == "~" || value.starts_with("~/")) value.replace(0, 1, "${HOME}");
    return expand(value);
  }

 private:
  std::string expand(std::string_view rest) const {
    constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    std::string out;
    for (std::size_t sign = 0; (sign = rest.find('$')) != std::string_view::npos;) {
      out += rest.substr(0, sign);
      rest.remove_prefix(sign);
      const bool braced = rest.starts_with("${");
      const std::size_t begin = braced ? 2 : 1;
      const std::size_t end = std::min(rest.find_first_not_of(kLetters, begin), rest.size());
      const char* value = environment_(std::string(rest.substr(begin, end - begin)).c_str());
      const bool known = value != nullptr && (!braced || rest.substr(end).starts_with('}'));
      out += known ? value : "$";
      rest.remove_prefix(known ? end + begin - 1 : 1);
    }
    return out.append(rest);
  }

  const Environment& environment_;
};

std::string clean_token(std::string_view text, std::string_view source) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  text = trim(text);
  if (std::all_of(text.begin(), text.end(), [](char letter) { return letter > ' ' && letter <= '~'; })) {
    return std::string(text);
  }
  warn_ignored(fmt::format("the token in {}", source), "it must be one word of plain ASCII, and not UTF-16");
  return {};
}

std::string find_token(const Variables& variables, const std::string& home) {
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    if (std::string token = clean_token(variables.text({name}), name); !token.empty()) return token;
  }
  constexpr std::size_t kMaxTokenBytes = 1 << 16;
  const std::string path = variables.path({"HF_TOKEN_PATH"}, home, "token");
  const Result<std::string> contents = read_file(path, kMaxTokenBytes);
  if (contents.ok()) return clean_token(*contents, path);
  if (contents.status().code() != StatusCode::kNotFound)
    warn_ignored("the token", contents.status().message());
  return {};
}

}  // namespace

Settings read_settings(const Environment& environment) {
  const Variables variables(environment);
  Settings settings;
  if (const std::string endpoint = variables.text({"HF_ENDPOINT"}); !endpoint.empty()) {
    settings.endpoint = trim(endpoint);
    while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  }
  const std::string caches = variables.path({"XDG_CACHE_HOME"}, variables.text({"HOME"}), ".cache");
  const std::string home = variables.path({"HF_HOME"}, caches, "huggingface");
  settings.cache = variables.path({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home, "hub");
  if (!variables.flag({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) settings.token = find_token(variables, home);
  settings.offline = variables.flag({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  settings.ca_file = variables.text({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"});
  settings.ca_folder = variables.text({"SSL_CERT_DIR"});
  settings.metadata_timeout = variables.seconds("HF_HUB_ETAG_TIMEOUT", settings.metadata_timeout);
  settings.download_timeout = variables.seconds("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  return settings;
}

}  // namespace keel::hub
