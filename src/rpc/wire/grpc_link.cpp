#include "rpc/wire/grpc_link.h"

#include <grpc/grpc.h>
#include <grpc/support/log.h>

#include <vector>

#include "base/errors.h"
#include "keel/base/log.h"
#include "os/process.h"

namespace keel::wire {

void prepare_grpc() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (trusted_environment("GRPC_VERBOSITY").empty())
      gpr_set_log_function([](gpr_log_func_args* entry) { log_message(LogLevel::kDebug, entry->message); });
    grpc_init();  // Never undone: gRPC would shut down on a thread of its own, in a race with `exit`.
  });
}

void GrpcLink::complete(void* tag, bool succeeded) noexcept {
  Operation& operation = *static_cast<Operation*>(tag);
  const std::shared_ptr<GrpcLink> link = std::move(operation.link);
  try {
    operation.on_done(*link, succeeded);
  } catch (...) {
    link->cancel({StatusCode::kUnavailable, current_exception_status().message()});
  }
}

void GrpcLink::start_write(std::string message) {
  auto* owned = new std::string(std::move(message));
  const grpc::Slice slice(
      owned->data(), owned->size(), [](void* text) { delete static_cast<std::string*>(text); }, owned);
  write_from(grpc::ByteBuffer(&slice, 1), tag(write_));
}

void GrpcLink::take_incoming() {
  std::vector<grpc::Slice> slices;
  if (!incoming_.Dump(&slices).ok()) return cancel({StatusCode::kUnavailable, "a message cannot be read"});
  std::string message;
  message.reserve(incoming_.Length());
  for (const grpc::Slice& slice : slices)
    message.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
  incoming_.Clear();
  on_read(std::move(message));
}

}  // namespace keel::wire
