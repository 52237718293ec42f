#pragma once

#include "keel/device/device_types.h"

// Reads the options that several GPU backends have. Each function changes nothing if the spec lacks the
// option.

namespace keel::backend {

/// The option is 0 or 1. It can be 1 only if the device offers what it names.
Status apply_switch(const DeviceSpec& spec, std::string_view key, bool is_offered, bool& is_on);
/// The option is a size of at least `least`, and can only lower the limit.
Status apply_limit(const DeviceSpec& spec, std::string_view key, std::size_t least, std::size_t& limit);

}  // namespace keel::backend
