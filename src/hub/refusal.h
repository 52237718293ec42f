#pragma once

#include <string_view>

#include "hub/http.h"
#include "keel/base/status.h"

namespace keel::hub {

/// What a response of the hub that is neither a success nor a redirect means to the user.
Status explain_refusal(const Response& response, std::string_view repository, bool sent_token);

/// "HTTP 404: the server's own words".
std::string describe(const Response& response);

}  // namespace keel::hub
