// The driver's functions for streams, events and graphs.

#include "machine.h"

using namespace keel::standin;

namespace {

struct Event : Object {
  std::shared_ptr<Stream> stream;
  std::uint64_t position = 0;
};

struct Graph : Object {
  std::list<Operation> operations;
};

struct Executable : Object {
  std::shared_ptr<const std::list<Operation>> operations;
};

CUresult run_until(Stream& stream, std::uint64_t position) {
  while (stream.done < position && stream.advance()) continue;
  if (stream.card->sticky != CUDA_SUCCESS) return stream.card->sticky;
  require(stream.done >= position, "this would wait for ever");
  return CUDA_SUCCESS;
}

CUresult ask_about(Stream& stream, std::uint64_t position) {
  constexpr unsigned kQueriesForEachStep = 16;
  if (stream.done < position && ++stream.queries % kQueriesForEachStep == 0) stream.advance();
  return stream.done >= position ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

Stream& uncaptured(CUstream handle) {
  auto& stream = machine().find_own<Stream>(handle);
  require(!stream.captured, "the stream is being captured");
  return stream;
}

Event& recorded(CUevent handle) {
  auto& event = machine().find_own<Event>(handle);
  require(event.stream != nullptr, "the event has not been recorded");
  return event;
}

/// Brings all of a meeting's streams to it.
bool gather(const Meeting& meeting) {
  for (const std::weak_ptr<Stream>& member : meeting.streams) {
    const std::shared_ptr<Stream> stream = member.lock();
    if (!stream || stream->card->sticky != CUDA_SUCCESS) return false;
    while (stream->waiting.empty() || stream->waiting.front().meeting.get() != &meeting) {
      if (!stream->advance()) return false;
    }
  }
  return meeting.work != nullptr;
}

}  // namespace

void Stream::add(Operation operation) {
  (captured ? *captured : waiting).push_back(std::move(operation));
  machine().longest_backlog = std::max(machine().longest_backlog, waiting.size());
}

bool Stream::advance() {
  if (waiting.empty() || card->sticky != CUDA_SUCCESS) return false;
  if (card->operations_left && (*card->operations_left)-- == 0) {
    card->sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
    return false;
  }
  const std::shared_ptr<Meeting> meeting = waiting.front().meeting;
  if (meeting && !*meeting->aborted && !meeting->streams.empty()) {
    if (!gather(*meeting)) return false;
    meeting->work();
    meeting->streams.clear();
  }
  const Operation operation = std::move(waiting.front());
  waiting.pop_front();
  ++done;
  if (operation.work) operation.work();
  return true;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return in_context(__func__, [&](Card& card) {
    require(flags == CU_STREAM_NON_BLOCKING,
            "the stream would wait for the embedding program's default stream");
    *stream = machine().adopt<CUstream>(std::make_shared<Stream>(), card);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  const auto body = [&](Card& card) {
    const bool is_idle = uncaptured(handle).waiting.empty() || card.sticky != CUDA_SUCCESS;
    machine().destroy<Stream>(handle);
    require(is_idle, "the stream still has work, whose memory may be freed next");
    return CUDA_SUCCESS;
  };
  return in_context(__func__, body, Effect::kFrees);
}

CUresult cuStreamQuery(CUstream handle) {
  return in_context(__func__, [&](Card& /*card*/) {
    return handle == CU_STREAM_LEGACY ? CUDA_SUCCESS
                                      : ask_about(uncaptured(handle), uncaptured(handle).end());
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return in_context(__func__,
                    [&](Card& /*card*/) { return run_until(uncaptured(handle), uncaptured(handle).end()); });
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return in_context(__func__, [&](Card& card) {
    *event = machine().adopt<CUevent>(std::make_shared<Event>(), card);
    return CUDA_SUCCESS;
  });
}

CUresult cuEventDestroy(CUevent event) { return destroy_in_context<Event>(__func__, event); }

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  return in_context(__func__, [&](Card& /*card*/) {
    auto& event = machine().find_own<Event>(handle);
    event.stream = uncaptured(stream).shared_from_this();
    event.position = event.stream->end();
    return CUDA_SUCCESS;
  });
}

CUresult cuEventQuery(CUevent event) {
  return in_context(
      __func__, [&](Card& /*card*/) { return ask_about(*recorded(event).stream, recorded(event).position); });
}

CUresult cuEventSynchronize(CUevent event) {
  return in_context(
      __func__, [&](Card& /*card*/) { return run_until(*recorded(event).stream, recorded(event).position); });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return in_context(__func__, [&](Card& /*card*/) {
    require(mode != CU_STREAM_CAPTURE_MODE_GLOBAL, "other threads could not allocate meanwhile");
    uncaptured(stream).captured.emplace();
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* made) {
  const auto body = [&](Card& card) {
    std::optional<std::list<Operation>> captured =
        std::exchange(machine().find_own<Stream>(handle).captured, {});
    require(captured.has_value(), "the stream is not being captured");
    *made = nullptr;
    if (machine().call_fails || card.sticky != CUDA_SUCCESS) return CUDA_SUCCESS;  // It ends all the same.
    const auto graph = std::make_shared<Graph>();
    graph->operations = *std::move(captured);
    *made = machine().adopt<CUgraph>(graph, card);
    return CUDA_SUCCESS;
  };
  return in_context(__func__, body, Effect::kFrees);
}

CUresult cuGraphDestroy(CUgraph graph) { return destroy_in_context<Graph>(__func__, graph); }

CUresult cuGraphInstantiate(CUgraphExec* made, CUgraph graph, unsigned long long flags) {
  return in_context(__func__, [&](Card& card) {
    require(flags == 0, "the stand-in lacks the flags");
    const auto executable = std::make_shared<Executable>();
    executable->operations =
        std::make_shared<std::list<Operation>>(machine().find_own<Graph>(graph).operations);
    *made = machine().adopt<CUgraphExec>(executable, card);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return in_context(__func__, [&](Card& /*card*/) {
    uncaptured(stream).add({[operations = machine().find_own<Executable>(executable).operations] {
      for (const Operation& operation : *operations) operation.work();
    }});
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return destroy_in_context<Executable>(__func__, executable);
}
