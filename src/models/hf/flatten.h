#pragma once

#include <string>

#include "base/json.h"
#include "formats/metadata.h"

namespace keel::models {

/// Turns the members of a JSON object into keys that Settings can read. An empty list is absent. A null is
/// absent too, and sets the flag `NAME.is_null`. An object or a mixed list becomes the start of its JSON
/// text.
formats::Metadata flatten(const Json& object);

/// Adds one value in the same way.
void flatten_value(const Json& value, const std::string& key, formats::Metadata& flat);

}  // namespace keel::models
