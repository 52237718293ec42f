#pragma once

#include "base/json_value.h"

namespace keel::server {

/// A failure as an HTTP API reports it.
struct ApiError {
  int status = 400;
  std::string message;
  std::string param;  ///< The field of the request that is at fault.
  std::string code;

  static ApiError of_request(const Status& failure, std::string_view param = {});
  static ApiError of_generation(const Status& failure);

  JsonValue for_openai() const;
  JsonValue for_anthropic() const;
};

}  // namespace keel::server
