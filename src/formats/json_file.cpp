#include "formats/json_file.h"

#include <span>

#include "formats/wrong_file.h"
#include "os/files.h"

namespace keel::formats {

Result<Json> parse_json_file(std::string_view contents, std::string_view name) {
  KEEL_TRY(check_not_placeholder(std::as_bytes(std::span(contents)), name));
  return Json::parse(contents, name);
}

Result<Json> read_json_file(const std::string& path) {
  KEEL_ASSIGN(const std::string contents, read_file(path, Json::kMaxBytes));
  return parse_json_file(contents, path);
}

}  // namespace keel::formats
