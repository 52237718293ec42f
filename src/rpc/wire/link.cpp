#include "rpc/wire/link.h"

#include <utility>

#include "base/errors.h"
#include "os/spin.h"

namespace keel::wire {

/// Silence is counted in slices, so that a process that was itself suspended does not blame its peer.
template <class Condition>
void Link::await(Lock& lock, Condition holds) {
  constexpr int kSlices = 8;
  for (int silent = 0; !holds() && !hung_up_;) {
    const std::uint64_t heard = heard_;
    const auto has_changed = [&] { return holds() || hung_up_ || heard_ != heard; };
    if (timeout_ == Seconds::zero()) {
      changed_.wait(lock, has_changed);
    } else if (changed_.wait_for(lock, timeout_ / kSlices, has_changed)) {
      silent = 0;
    } else if (++silent == kSlices) {
      end(error(StatusCode::kUnavailable, "it was silent for {:g} s", timeout_.count()), nullptr);
    }
  }
}

template <class Start>
void Link::start_or_break(Start start) noexcept {
  try {
    start();
  } catch (...) {
    end({StatusCode::kUnavailable, current_exception_status().message()}, nullptr);
  }
}

void Link::set_timeout(Seconds timeout) {
  const std::lock_guard lock(mutex_);
  timeout_ = timeout;
}

void Link::set_deadline(Seconds from_now) {
  const std::lock_guard lock(mutex_);
  deadline_ = from_now == Seconds::zero() ? Clock::time_point::max()
                                          : Clock::now() + std::chrono::ceil<Clock::duration>(from_now);
}

void Link::set_heartbeat(Seconds interval) {
  const std::lock_guard lock(mutex_);
  heartbeat_ = interval;
}

bool Link::send(std::string message) {
  Lock lock(mutex_);
  await(lock, [&] { return !writing_; });
  if (hung_up_ || write_failed_) return false;
  write(std::move(message));
  return !hung_up_;
}

Result<std::string> Link::receive() {
  Lock lock(mutex_);
  await(lock, [&] { return !inbox_.empty() || !end_.ok(); });
  if (inbox_.empty()) return end_;
  std::string message = std::move(inbox_.front());
  inbox_.pop_front();
  read_if_room();
  return message;
}

Status Link::cause_of_end() {
  const std::lock_guard lock(mutex_);
  return end_;
}

void Link::expect_soon() {
  spin_a_while([&] {
    const Lock lock(mutex_, std::try_to_lock);
    return lock && (!inbox_.empty() || !end_.ok());
  });
}

void Link::close(const Status& outcome) {
  constexpr std::chrono::seconds kLinger{2};
  Lock lock(mutex_);
  const bool is_idle = changed_.wait_for(lock, kLinger, [&] { return !writing_ || hung_up_; });
  end({StatusCode::kUnavailable, "the connection is closed"}, is_idle ? &outcome : nullptr);
}

void Link::cancel(const Status& cause) {
  const std::lock_guard lock(mutex_);
  end(cause, nullptr);
}

void Link::tick() {
  const std::lock_guard lock(mutex_);
  if (Clock::now() > deadline_) end({StatusCode::kUnavailable, "it took too long"}, nullptr);
  if (heartbeat_ == Seconds::zero() || writing_ || write_failed_ || hung_up_) return;
  if (Clock::now() - last_write_ >= heartbeat_) write({});
}

void Link::on_open() noexcept {
  const std::lock_guard lock(mutex_);
  reading_ = writing_ = false;
  read_if_room();
  changed_.notify_all();
}

void Link::on_read(std::string message) noexcept {
  {
    const std::lock_guard lock(mutex_);
    reading_ = false;
    ++heard_;
    if (!message.empty() && !hung_up_) start_or_break([&] { inbox_.push_back(std::move(message)); });
    read_if_room();
  }
  changed_.notify_all();
}

void Link::on_read_end(const Status& cause) noexcept {
  const std::lock_guard lock(mutex_);
  if (end_.ok()) end_ = cause;
  changed_.notify_all();
}

void Link::on_written(bool succeeded) noexcept {
  const std::lock_guard lock(mutex_);
  writing_ = false;
  write_failed_ = !succeeded;
  changed_.notify_all();
}

void Link::read_if_room() noexcept {
  if (reading_ || hung_up_ || inbox_.size() >= inbox_capacity_) return;
  reading_ = true;
  start_or_break([&] { start_read(); });
}

void Link::write(std::string message) noexcept {
  writing_ = true;
  last_write_ = Clock::now();
  start_or_break([&] { start_write(std::move(message)); });
}

void Link::end(const Status& cause, const Status* outcome) noexcept {
  if (std::exchange(hung_up_, true)) return;
  if (end_.ok()) end_ = cause;
  inbox_.clear();
  hang_up(outcome);
  changed_.notify_all();
}

}  // namespace keel::wire
