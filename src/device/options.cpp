#include "device/options.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "device/memory_budget.h"

namespace keel::backend {

Status apply_switch(const DeviceSpec& spec, std::string_view key, bool is_offered, bool& is_on) {
  const std::string* value = spec.option(key);
  if (value == nullptr) return {};
  if (*value != "0" && *value != "1")
    return error(StatusCode::kInvalidArgument, "{} must be 0 or 1, not '{}'", key, printable(*value));
  if (*value == "1" && !is_offered) return error(StatusCode::kUnsupported, "this device has no {}", key);
  is_on = *value == "1";
  return {};
}

Status apply_limit(const DeviceSpec& spec, std::string_view key, std::size_t least, std::size_t& limit) {
  const std::string* value = spec.option(key);
  if (value == nullptr) return {};
  const Result<std::uint64_t> size = detail::parse_byte_size(*value);
  if (!size.ok() || *size < least) {
    return error(StatusCode::kInvalidArgument, "{} must be a size of at least {}, not '{}'", key, least,
                 printable(*value));
  }
  limit = std::min<std::uint64_t>(limit, *size);
  return {};
}

}  // namespace keel::backend
