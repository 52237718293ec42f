#pragma once

#include <memory>
#include <string>

#include "os/address.h"
#include "rpc/wire/link.h"

namespace keel::remote {

/// Starts a gRPC call to a numeric address, and does not wait. With an `authority` it uses TLS, and trusts
/// that certificate alone.
///
/// The link ends with kPermissionDenied if the peer's certificate is from another authority, and with
/// kUnsupported if the peer does not speak TLS or is no worker. If the peer hangs up, the cause is
/// kConnectionClosed.
Result<std::shared_ptr<wire::Link>> dial(const Address& address, const std::string& authority);

}  // namespace keel::remote
