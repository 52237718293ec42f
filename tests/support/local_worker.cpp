#include "support/local_worker.h"

#include "backends/remote/device.h"
#include "keel/backends/devices.h"
#include "support/status_checks.h"

namespace keel::test {

/// Its members belong to the carrier's thread, but for `muted`.
class LocalWorker::End final : public wire::Link {
 public:
  End(LocalWorker& owner, bool at_client)
      : Link(at_client ? remote::Connection::kWindow + 1 : worker::Service::kInbox),
        is_client(at_client),
        owner_(owner) {}
  using Link::on_open;

  void break_off() {
    ended_ = true;
    deliver();
  }

  const bool is_client;
  End* peer = nullptr;
  std::atomic<bool> muted = false;

 private:
  void start_read() override {
    owner_.post([this] {
      wants_ = true;
      deliver();
    });
  }

  void start_write(std::string message) override {
    owner_.post([this, message = std::move(message)]() mutable {
      if (ended_) return on_written(false);
      if (muted) return on_written(true);
      if (!is_client && !message.empty() && owner_.tamper) owner_.tamper(message);
      if (is_client && owner_.records) {
        const std::lock_guard lock(owner_.mutex_);
        owner_.requests_.push_back(message);
      }
      peer->arrived_ = std::move(message);
      peer->deliver();
    });
  }

  void hang_up(const Status* /*outcome*/) noexcept override {
    owner_.post([this] {
      if (std::exchange(arrived_, std::nullopt)) peer->on_written(false);
      if (!muted) peer->break_off();
    });
  }

  void deliver() {
    if (!wants_ || (!arrived_ && !ended_)) return;
    wants_ = false;
    if (!arrived_) return on_read_end({StatusCode::kUnavailable, "it closed the connection"});
    peer->on_written(true);
    on_read(*std::exchange(arrived_, std::nullopt));
  }

  LocalWorker& owner_;
  std::optional<std::string> arrived_;
  bool wants_ = false;
  bool ended_ = false;
};

LocalWorker::LocalWorker(const worker::Options& options, const std::string& proof)
    : service_(must(worker::Service::create(options, proof))), carrier_([this] { carry(); }) {}

LocalWorker::~LocalWorker() {
  service_->stop();
  post([this] { stopping_ = true; });
  carrier_.join();
}

worker::Options LocalWorker::serving(const std::string& device) {
  return {.devices = {[device] { return open_device(device); }}};
}

std::shared_ptr<wire::Link> LocalWorker::dial() {
  const auto near = std::make_shared<End>(*this, true);
  const auto far = std::make_shared<End>(*this, false);
  near->peer = far.get();
  far->peer = near.get();
  {
    const std::lock_guard lock(mutex_);
    ends_.insert(ends_.end(), {near, far});
  }
  near->on_open();
  far->on_open();
  accepts ? service_->admit(far, "a test") : far->cancel({StatusCode::kUnavailable, "refused"});
  return near;
}

Result<Device> LocalWorker::open(wire::Seconds timeout) {
  struct Driver final : backend::Driver {
    Driver(LocalWorker& target, wire::Seconds limit) : worker(target), timeout(limit) {}
    std::string_view name() const override { return "rpc"; }
    Result<std::vector<DeviceInfo>> list() const override { return std::vector<DeviceInfo>(); }
    Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& /*spec*/) const override {
      const remote::Settings settings{.address = {"local", 1}, .timeout = timeout};
      KEEL_ASSIGN(auto connection, remote::Connection::open(worker.dial(), settings, "", true));
      return remote::make_device(std::move(connection), settings, "");
    }
    LocalWorker& worker;
    wire::Seconds timeout;
  };
  return backend::open(Driver(*this, timeout), {});
}

void LocalWorker::mute() {
  const std::lock_guard lock(mutex_);
  for (const auto& end : ends_) end->muted = true;
}

std::vector<std::shared_ptr<LocalWorker::End>> LocalWorker::client_ends() {
  const std::lock_guard lock(mutex_);
  std::vector<std::shared_ptr<End>> ends = ends_;
  std::erase_if(ends, [](const auto& end) { return !end->is_client; });
  return ends;
}

void LocalWorker::set_timeout(wire::Seconds timeout) {
  for (const auto& end : client_ends()) end->set_timeout(timeout);
}

void LocalWorker::cut_at_the_clients() {
  mute();
  post([ends = client_ends()] {
    for (const auto& end : ends) end->break_off();
  });
}

std::vector<std::string> LocalWorker::take_requests() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, {});
}

void LocalWorker::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  posted_.notify_one();
}

void LocalWorker::carry() {
  while (!stopping_) {
    std::unique_lock lock(mutex_);
    posted_.wait_for(lock, std::chrono::milliseconds(20), [&] { return !tasks_.empty(); });
    const std::deque<std::function<void()>> tasks = std::exchange(tasks_, {});
    lock.unlock();
    for (const std::function<void()>& task : tasks) task();
    service_->tick();
  }
}

}  // namespace keel::test
