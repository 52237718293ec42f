#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "keel/base/status.h"
#include "rpc/wire/worker.pb.h"

// Requests and replies as bytes. A payload never passes through protobuf, which would copy it once more.

namespace keel::wire {

using Bytes = std::span<const std::byte>;

inline Bytes as_bytes(std::string_view text) { return std::as_bytes(std::span(text)); }

/// The payload is these parts, joined. Fails beyond kMaxMessageBytes.
Result<std::string> encode(const google::protobuf::Message& message, std::span<const Bytes> payload = {});
/// Takes any bytes. Returns the payload, which points into them.
Result<Bytes> decode(std::string_view bytes, google::protobuf::Message& message);
/// The number of the first field, or 0. It needs no memory, so it can tell what `decode` failed on.
int first_field(std::string_view bytes) noexcept;

void set_failure(const Status& failure, rpc::Reply& reply);
Status failure_of(const rpc::Reply& reply);

/// A peer's text, made fit for a terminal.
std::string foreign_text(std::string_view text);

}  // namespace keel::wire
