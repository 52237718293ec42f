#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <thread>

#include "os/descriptor.h"

namespace keel::test {

/// Stands between clients and a worker on loopback. It counts the bytes, and lets a test act at an exact
/// point of the traffic, whatever the machine's speed.
class Relay {
 public:
  enum Direction { kToWorker, kToClient };

  explicit Relay(int worker_port);
  ~Relay();

  const std::string& address() const { return address_; }
  /// For later connections.
  void redirect(int worker_port) { worker_port_ = worker_port; }

  std::size_t bytes(Direction direction) const { return bytes_[direction]; }
  /// All that has passed, if `record` was called first.
  std::string transcript();
  void record() { records_ = true; }

  /// Acts once, before passing on the bytes that exceed this many more.
  void after(Direction direction, std::size_t count, std::function<void()> action);
  /// Acts once, before passing on the next connection.
  void on_next_connection(std::function<void()> action);
  /// Breaks the present connections.
  void cut();

 private:
  struct Passage {
    Descriptor client;
    Descriptor worker;
    std::jthread up;
    std::jthread down;
  };

  void accept_all();
  void pass_on(int from, int to, Direction direction);

  Descriptor listener_;
  std::string address_;
  std::atomic<int> worker_port_;
  std::atomic<std::size_t> bytes_[2] = {};
  std::atomic<bool> records_ = false;

  std::mutex mutex_;
  std::string transcript_;
  Direction watched_ = kToWorker;
  std::size_t threshold_ = 0;
  std::function<void()> at_threshold_;
  std::function<void()> at_connection_;
  std::list<Passage> passages_;
  std::thread acceptor_;
};

}  // namespace keel::test
