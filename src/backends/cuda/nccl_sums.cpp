#include "backends/cuda/nccl_sums.h"

#include <algorithm>
#include <set>

#include "backends/cuda/queue.h"
#include "keel/base/log.h"
#include "os/shared_library.h"

namespace keel::cuda {
namespace {

/// A sum that some cards have queued and others never will, spins for ever. So the ranks' threads meet, and
/// one of them queues it on every card. The cards themselves are not waited for.
class NcclGroup final : public Partners, public std::enable_shared_from_this<NcclGroup> {
 public:
  struct Part {
    CUstream stream = nullptr;
    CUdeviceptr source = 0;
    CUdeviceptr destination = 0;
  };

  NcclGroup(const NcclApi& api, std::vector<NcclRank> ranks)
      : api_(api), ranks_(std::move(ranks)), parts_(ranks_.size()) {}
  NcclGroup(const NcclGroup&) = delete;
  NcclGroup& operator=(const NcclGroup&) = delete;
  ~NcclGroup() override {
    const bool all_alive =
        std::ranges::all_of(ranks_, [](const NcclRank& rank) { return rank.context->alive().ok(); });
    end_all(all_alive ? api_.destroy : api_.abort);
  }

  Status start() {
    std::vector<int> cards(ranks_.size());
    std::ranges::transform(ranks_, cards.begin(),
                           [](const NcclRank& rank) { return rank.context->card().index; });
    std::vector<NcclApi::Comm*> comms(cards.size());
    KEEL_TRY(ranks_[0].context->within([&] {
      return check(api_.init_all(comms.data(), static_cast<int>(cards.size()), cards.data()), "start");
    }));
    comms_ = std::move(comms);
    return rehearse();
  }

  Status all_reduce(std::size_t rank, const Part& part, std::size_t count) {
    comm::Communicator& hosts = *ranks_[rank].hosts;
    parts_[rank] = part;
    KEEL_TRY(hosts.broadcast({}, 0));
    if (rank == 0) {
      if (const Status queued = enqueue_all(count); !queued.ok()) hosts.cancel(queued.within("cuda"));
    }
    return hosts.broadcast({}, 0);
  }

  void watch() noexcept override {
    const std::lock_guard lock(mutex_);
    for (std::size_t rank = 0; rank < comms_.size(); ++rank) {
      int state = 0;
      Status health = ranks_[rank].context->ping();
      if (health.ok()) health = check(api_.async_error(comms_[rank], &state), "tell its state");
      if (health.ok() && state != NcclApi::kInProgress) health = check(state, "finish a sum");
      if (!health.ok()) break_off(health);
    }
  }

  Status failure() const noexcept override { return is_broken_ ? cause_ : Status(); }

 private:
  Status check(int code, std::string_view action) const noexcept {
    if (code == 0) return {};
    return error(StatusCode::kUnavailable,
                 "NCCL cannot {}: {}. NCCL_DEBUG=WARN tells more, and nccl=0 avoids it", action,
                 api_.error_string(code));
  }

  /// NCCL connects the cards, and takes its buffers, when it first uses an algorithm. That is where it fails.
  Status rehearse() {
    constexpr std::size_t kManyValues = std::size_t{1} << 20;
    std::vector<DeviceMemory> values(ranks_.size());
    std::vector<Stream> streams;
    for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
      Context& context = *ranks_[rank].context;
      KEEL_ASSIGN(values[rank],
                  context.within([&] { return allocate_memory(context, kManyValues * sizeof(float)); }));
      KEEL_ASSIGN(Stream stream, context.within([&] { return Stream::create(context); }));
      stream.set_partners(shared_from_this());
      parts_[rank] = {stream.handle(), values[rank].get(), values[rank].get()};
      streams.push_back(std::move(stream));
    }
    Status outcome = ranks_[0].context->within([&] {
      KEEL_TRY(enqueue_all(1));
      return enqueue_all(kManyValues);
    });
    for (Stream& stream : streams) {
      Status done = stream.submit([] { return Status(); });
      if (done.ok()) done = stream.finish_oldest();
      if (outcome.ok()) outcome = done;
    }
    return outcome;
  }

  Status enqueue_all(std::size_t count) noexcept {
    const std::lock_guard lock(mutex_);
    if (is_broken_ || count == 0) return failure();
    int code = api_.group_start();
    if (code == 0) {
      for (std::size_t rank = 0; rank < parts_.size() && code == 0; ++rank) {
        const Part& part = parts_[rank];
        code = api_.all_reduce(as_pointer(part.source), as_pointer(part.destination), count, NcclApi::kF32,
                               NcclApi::kSum, comms_[rank], part.stream);
      }
      if (const int ended = api_.group_end(); code == 0) code = ended;
    }
    if (code == 0) return {};
    Status cause = check(code, "queue a sum");
    for (const NcclRank& rank : ranks_) {
      if (const Status alive = rank.context->ping(); !alive.ok()) cause = alive;
    }
    break_off(cause);
    return cause;
  }

  void break_off(const Status& cause) noexcept {
    cause_ = cause;
    is_broken_ = true;
    end_all(api_.abort);
  }

  void end_all(int (*end)(NcclApi::Comm*)) noexcept {
    for (std::size_t rank = 0; rank < comms_.size(); ++rank)
      ranks_[rank].context->log_failure(check(end(comms_[rank]), "end"));
    comms_.clear();
  }

  NcclApi api_;
  std::vector<NcclRank> ranks_;
  std::vector<Part> parts_;
  std::mutex mutex_;
  std::vector<NcclApi::Comm*> comms_;  ///< Empty once broken.
  Status cause_;                       ///< Set once, before `is_broken_`.
  std::atomic<bool> is_broken_ = false;
};

class NcclSum final : public backend::Link {
 public:
  NcclSum(std::shared_ptr<NcclGroup> group, std::size_t rank) : group_(std::move(group)), rank_(rank) {}

  Status start(backend::Queue& queue, backend::Region source, backend::Region destination,
               std::size_t size) override {
    Stream& stream = static_cast<Queue&>(queue).stream();
    stream.set_partners(group_);
    stream.keep_pace();
    return stream.submit([&] {
      return group_->all_reduce(rank_, {stream.handle(), address_of(source), address_of(destination)},
                                size / sizeof(float));
    });
  }

 private:
  std::shared_ptr<NcclGroup> group_;
  std::size_t rank_;
};

}  // namespace

Result<NcclApi> NcclApi::load() {
  KEEL_ASSIGN(const SharedLibrary library, SharedLibrary::open({"libnccl.so.2"}));
  NcclApi api;
  KEEL_TRY(library.bind("ncclCommInitAll", api.init_all));
  KEEL_TRY(library.bind("ncclCommDestroy", api.destroy));
  KEEL_TRY(library.bind("ncclCommAbort", api.abort));
  KEEL_TRY(library.bind("ncclCommGetAsyncError", api.async_error));
  KEEL_TRY(library.bind("ncclGetErrorString", api.error_string));
  KEEL_TRY(library.bind("ncclGroupStart", api.group_start));
  KEEL_TRY(library.bind("ncclGroupEnd", api.group_end));
  KEEL_TRY(library.bind("ncclAllReduce", api.all_reduce));
  return api;
}

Result<std::vector<std::shared_ptr<backend::Link>>> open_nccl_sums(std::vector<NcclRank> ranks) {
  std::vector<std::shared_ptr<backend::Link>> links;
  std::set<int> cards;
  for (const NcclRank& rank : ranks) {
    if (!cards.insert(rank.context->card().index).second) return links;
  }
  const Result<NcclApi> api = NcclApi::load();
  const auto group = api.ok() ? std::make_shared<NcclGroup>(*api, std::move(ranks)) : nullptr;
  const Status started = api.ok() ? group->start() : api.status();
  if (started.code() == StatusCode::kOutOfMemory) return started.within("cuda");
  if (!started.ok()) {
    log_message(LogLevel::kWarning,
                fmt::format("the cards' sums go through the host, which is slower: {}", started.message()));
    return links;
  }
  for (std::size_t rank = 0; rank < cards.size(); ++rank)
    links.push_back(std::make_shared<NcclSum>(group, rank));
  return links;
}

}  // namespace keel::cuda
