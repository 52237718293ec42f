#include "rpc/wire/grpc_link.h"

#include <grpc/grpc.h>
#include <grpc/support/cpu.h>
#include <grpc/support/log.h>
#include <grpcpp/create_channel.h>

#include <algorithm>
#include <vector>

#include "base/errors.h"
#include "base/no_destructor.h"
#include "keel/base/log.h"
#include "os/process.h"
#include "os/threads.h"

namespace keel::wire {

Status prepare_grpc() {
  static std::mutex mutex;
  static const NoDestructor<std::shared_ptr<grpc::Channel>> idle_channel;
  const std::lock_guard lock(mutex);
  if (*idle_channel) return {};

  // gRPC does not notice that one of its threads has failed to start, and later waits for it for ever. It
  // also aborts if an allocation fails. It has two pools that grow with the processors, and some single
  // threads.
  if (is_address_space_limited()) share_one_heap();
  const int cores = static_cast<int>(gpr_cpu_num_cores());
  const int threads = std::clamp(cores, 2, 32) + std::clamp(cores / 2, 2, 16) + 8;
  KEEL_TRY(check_room_for_threads(threads, std::size_t{32} << 20)
               .within(fmt::format("gRPC needs room for {} threads", threads)));

  if (trusted_environment("GRPC_VERBOSITY").empty())
    gpr_set_log_function([](gpr_log_func_args* entry) { log_message(LogLevel::kDebug, entry->message); });
  grpc_init();  // Never undone: gRPC would shut down on a thread of its own, in a race with `exit`.
  // A pool lives only while there is a channel. This one never connects, and keeps the pool from starting
  // again later, when there may be no room for it.
  *idle_channel = grpc::CreateChannel("unix:/nonexistent", grpc::InsecureChannelCredentials());
  return {};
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
