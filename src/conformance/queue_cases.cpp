#include <fmt/core.h>

#include <algorithm>

#include "conformance/echo.h"
#include "os/threads.h"

namespace keel::conformance {
namespace {

/// Slow work, a queue, and what to move through it.
struct Stage {
  static Result<Stage> create(Rig& rig, QueueStart start) {
    KEEL_ASSIGN(Echo echo, Echo::create(rig));
    KEEL_ASSIGN(Queue queue, rig.device().make_queue(start));
    Stage stage{rig.device(), start, std::move(echo), std::move(queue)};
    for (int i = 0; i < kRounds; ++i) {
      KEEL_ASSIGN(stage.patterns.emplace_back(), Echo::pattern(i));
      KEEL_ASSIGN(stage.seen.emplace_back(), HostBuffer::allocate(Echo::kType.bytes()));
    }
    return stage;
  }

  Status holds(const Tensor& tensor, int pattern, std::string_view what) const {
    return expect_contents(device, tensor, patterns[pattern].bytes(), what);
  }
  Status saw_every_pattern(std::string_view what) const {
    for (int i = 0; i < kRounds; ++i) KEEL_TRY(Echo::expect_pattern(seen[i].bytes(), i, what));
    return {};
  }

  static constexpr int kRounds = 4;
  Device device;
  QueueStart start;
  Echo echo;
  Queue queue;
  std::vector<HostBuffer> patterns;
  std::vector<HostBuffer> seen;
};

Status write_after_run(Stage& s) {
  s.echo.run(s.queue);
  KEEL_TRY(s.queue.write(s.echo.input, 0, s.patterns[1]).wait());
  KEEL_TRY(s.holds(s.echo.output, 0, "a write overtook the run that reads its tensor"));
  s.echo.run(s.queue);
  KEEL_TRY(s.queue.write(s.echo.output, 0, s.patterns[2]).wait());
  return s.holds(s.echo.output, 2, "a write overtook the run that writes its tensor");
}

Status read_after_run(Stage& s) {
  s.echo.run(s.queue);
  KEEL_TRY(s.queue.read(s.echo.output, 0, s.seen[0]).wait());
  return Echo::expect_pattern(s.seen[0].bytes(), 0, "a read overtook the run before it, or ended early");
}

Status copy_after_run(Stage& s) {
  KEEL_ASSIGN(const Tensor copy, s.device.allocate({Echo::kType}));
  s.echo.run(s.queue);
  KEEL_TRY(s.queue.copy(s.echo.output, copy).wait());
  return s.holds(copy, 0, "a copy overtook the run before it");
}

/// Writes, runs and reads in rounds with no wait between, each kind on the queue that is given for it.
Status rounds(Stage& s, Queue& writer, Queue& reader, bool with_events) {
  Event last;
  const auto after = [&] { return std::span(&last, with_events ? 1 : 0); };
  for (int i = 0; i < Stage::kRounds; ++i) {
    last = writer.write(s.echo.input, 0, s.patterns[i], after());
    last = s.echo.run(s.queue, after());
    last = reader.read(s.echo.output, 0, s.seen[i], after());
  }
  KEEL_TRY(last.wait());
  return s.saw_every_pattern("commands took effect out of order");
}

Status on_one_queue(Stage& s) { return rounds(s, s.queue, s.queue, false); }

template <bool WithEvents>
Status on_three_queues(Stage& s) {
  KEEL_ASSIGN(Queue writer, s.device.make_queue(s.start));
  KEEL_ASSIGN(Queue reader, s.device.make_queue(s.start));
  return rounds(s, writer, reader, WithEvents);
}

/// Each thread has a queue and allocates, while all run one program.
Status from_threads(Stage& s) {
  const auto work = [&](int i) {
    KEEL_ASSIGN(Queue queue, s.device.make_queue(s.start));
    KEEL_ASSIGN(const Tensor own, s.device.allocate({Echo::kType}));
    s.echo.run(queue);
    queue.write(own, 0, s.patterns[i]);
    return queue.read(own, 0, s.seen[i]).wait();
  };
  std::array<Status, Stage::kRounds> outcomes;
  std::array<std::thread, Stage::kRounds> threads;
  for (int i = 0; i < Stage::kRounds; ++i) {
    Result<std::thread> thread =
        guarded([&] { return start_thread([&, i] { outcomes[i] = guarded([&] { return work(i); }); }); });
    if (thread.ok()) {
      threads[i] = *std::move(thread);
    } else {
      outcomes[i] = thread.status();
    }
  }
  for (std::thread& thread : threads) {
    if (thread.joinable()) thread.join();
  }
  for (const Status& outcome : outcomes) KEEL_TRY(outcome);
  KEEL_TRY(s.saw_every_pattern("a thread read back other bytes than it wrote"));
  return s.holds(s.echo.output, 0, "the result of runs from several threads");
}

Status empty_transfers(Stage& s) {
  for (const std::size_t offset : {std::size_t{0}, Echo::kType.bytes()}) {
    s.queue.write(s.echo.input, offset, {});
    s.queue.read(s.echo.input, offset, {});
  }
  KEEL_TRY(s.queue.finish());
  return s.holds(s.echo.input, 0, "a write of no bytes changed the tensor");
}

/// Wipes the bytes when the last handle goes, as a reuse of freed memory would.
struct Wiper final : HostBuffer::Owner {
  explicit Wiper(HostBuffer buffer) : bytes(std::move(buffer)) {}
  ~Wiper() override { std::fill_n(bytes.mutable_data(), bytes.size(), std::byte{0}); }
  HostBuffer bytes;
};

Status host_bytes_dropped(Stage& s) {
  s.echo.run(s.queue);
  s.queue.write(s.echo.input, 0,
                HostBuffer::wrap(s.patterns[1].bytes(), std::make_shared<Wiper>(s.patterns[1])));
  s.queue.read(s.echo.output, 0, std::exchange(s.seen[1], {}));
  KEEL_TRY(s.queue.finish());
  KEEL_TRY(
      expect_bytes(s.patterns[1].bytes(), Bytes(Echo::kType.bytes()), "a finished write held its buffer"));
  KEEL_ASSIGN(const Bytes written, contents(s.device, s.echo.input));
  return Echo::expect_pattern(written, 1, "a write read the host's bytes after it had finished");
}

Status storage_freed_in_flight(Stage& s) {
  s.echo.run(s.queue);
  const Event read = s.queue.read(s.echo.output, 0, s.seen[0]);
  s.echo = {};
  // These would take the place of storage that was freed too early.
  std::vector<Tensor> successors;
  for (const HostBuffer& pattern : std::span(s.patterns).subspan(1)) {
    KEEL_ASSIGN(successors.emplace_back(), s.device.allocate({.type = Echo::kType, .contents = pattern}));
  }
  KEEL_TRY(read.wait());
  KEEL_TRY(Echo::expect_pattern(s.seen[0].bytes(), 0, "storage did not outlive the commands that use it"));
  for (int i = 1; i < Stage::kRounds; ++i)
    KEEL_TRY(s.holds(successors[i - 1], i, "a command wrote to storage that was freed"));
  successors.clear();
  return expect(s.device.memory_used() == 0, "storage stayed allocated after its last command");
}

Status queue_dropped_in_flight(Stage& s) {
  Event read;
  {
    KEEL_ASSIGN(Queue brief, s.device.make_queue(s.start));
    s.echo.run(brief);
    read = brief.read(s.echo.output, 0, s.seen[0]);
  }
  KEEL_TRY(Echo::expect_pattern(s.seen[0].bytes(), 0, "a queue was destroyed before its work was done"));
  return read.wait();
}

}  // namespace

void add_queue_cases(Cases& cases) {
  const std::initializer_list<std::pair<std::string_view, Status (*)(Stage&)>> bodies = {
      {"order/write-after-run", write_after_run},
      {"order/read-after-run", read_after_run},
      {"order/copy-after-run", copy_after_run},
      {"order/one-queue", on_one_queue},
      {"order/queues-with-events", on_three_queues<true>},
      {"order/queues-sharing-bytes", on_three_queues<false>},
      {"order/threads", from_threads},
      {"order/empty-transfers", empty_transfers},
      {"lifetime/host-bytes-dropped", host_bytes_dropped},
      {"lifetime/storage-freed-in-flight", storage_freed_in_flight},
      {"lifetime/queue-dropped-in-flight", queue_dropped_in_flight}};
  for (const auto& [name, body] : bodies) {
    for (const QueueStart start : {QueueStart::kAtOnce, QueueStart::kOnWait}) {
      cases.push_back(
          {fmt::format("contract/{}/{}", name, start == QueueStart::kAtOnce ? "at-once" : "on-wait"),
           [start, run = body](Rig& rig) {
             KEEL_ASSIGN(Stage stage, Stage::create(rig, start));
             return run(stage);
           }});
    }
  }
}

}  // namespace keel::conformance
