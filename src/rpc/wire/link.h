#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>

#include "keel/base/status.h"

namespace keel::wire {

using Seconds = std::chrono::duration<double>;

/// An ordered stream of messages to a peer, with calls that wait, heartbeats, and a limit on silence. A
/// subclass carries the messages. Any thread may call.
class Link {
 public:
  /// It stops reading while `inbox_capacity` messages wait to be received, which holds up the peer.
  explicit Link(std::size_t inbox_capacity) : inbox_capacity_(inbox_capacity) {}
  virtual ~Link() = default;

  /// A call that waits and hears nothing for this long breaks the link. 0 is for ever.
  void set_timeout(Seconds timeout);
  /// `tick` breaks the link once this time has passed, whatever is heard. 0 is never.
  void set_deadline(Seconds from_now);
  /// An empty message goes out whenever nothing else has for this long. 0 is never.
  void set_heartbeat(Seconds interval);

  /// Waits until the message before is on its way. False if the link is broken; `receive` then says why.
  bool send(std::string message);
  /// Waits for a message that is no heartbeat. Once none is left or will come, fails with the reason.
  Result<std::string> receive();
  /// Why no more messages will come, if that is known. Does not wait.
  Status cause_of_end();
  /// Keeps this thread on its core for a moment, or until a message comes. One that sleeps between two tokens
  /// often wakes on the core of a thread that it is about to work with.
  void expect_soon();

  /// Lets the last message go out, and ends the stream. The peer may be told of a failure.
  void close(const Status& outcome);
  /// Ends the stream at once, and drops what has not been received.
  void cancel(const Status& cause);

  /// Keeps the heartbeat and the deadline. Call it several times in each interval.
  void tick();

 protected:
  // These are called with the lock held, and never after `hang_up`. They do not wait. There is at most one
  // read and one write at a time.
  virtual void start_read() = 0;
  virtual void start_write(std::string message) = 0;
  /// Without an outcome, aborts the stream.
  virtual void hang_up(const Status* outcome) noexcept = 0;

  /// The link sends and receives from now on.
  void on_open() noexcept;
  void on_read(std::string message) noexcept;
  /// No further message will come. The peer may still be listening.
  void on_read_end(const Status& cause) noexcept;
  void on_written(bool succeeded) noexcept;

  /// Calls `start` with the lock held, unless the link has hung up.
  template <class Start>
  void unless_hung_up(Start start) {
    const std::lock_guard lock(mutex_);
    if (!hung_up_) start();
  }

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Clock = std::chrono::steady_clock;

  template <class Condition>
  void await(Lock& lock, Condition holds);
  template <class Start>
  void start_or_break(Start start) noexcept;
  void read_if_room() noexcept;
  void write(std::string message) noexcept;
  void end(const Status& cause, const Status* outcome) noexcept;

  std::size_t inbox_capacity_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::string> inbox_;
  std::uint64_t heard_ = 0;  ///< Messages so far, heartbeats included.
  Status end_;               ///< Why no more will come.
  Seconds timeout_{};
  Seconds heartbeat_{};
  Clock::time_point deadline_ = Clock::time_point::max();
  Clock::time_point last_write_ = Clock::now();
  bool reading_ = true;  ///< Like `writing_`, also until the link is open.
  bool writing_ = true;
  bool write_failed_ = false;
  bool hung_up_ = false;
};

}  // namespace keel::wire
