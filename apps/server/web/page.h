#pragma once

#include <optional>

#include "server/http/handler.h"

namespace keel::server::web {

/// The reply to a GET of the chat page or of one of its files. It is nothing for any other request.
std::optional<Reply> find_file(const RequestHead& head);

/// The text of a file that was built into the program. It is empty if there is none of that name.
std::string_view embedded_file(std::string_view name);

}  // namespace keel::server::web
