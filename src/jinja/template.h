#pragma once

#include <string_view>

#include "jinja/value.h"
#include "keel/base/status.h"

namespace keel::jinja {

/// Renders a template in the subset of Jinja that chat templates use, as transformers sets it up.
///
/// A failure names the line. It is kUnsupported for a construct outside the subset, kOutOfRange at one of the
/// limits in failure.h, and kInvalidArgument if the template raises an exception. `more_steps` raises the
/// limit of steps.
Result<Text> render(std::string_view source, const Dict& variables, std::size_t more_steps = 0);

/// Keeps the order of members. A failure starts with `name`.
Result<Value> parse_json(std::string_view json, Author author, std::string_view name);

}  // namespace keel::jinja
