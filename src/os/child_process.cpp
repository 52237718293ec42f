#include "os/child_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>

#include "base/errors.h"
#include "os/files.h"

namespace keel {
namespace {

/// Follows the last status of a child whose body has returned.
constexpr std::uint8_t kEndOfStream = 0xFF;

/// Within PIPE_BUF, so it arrives whole or not at all.
struct Message {
  std::uint8_t code = 0;
  Cause cause{};
  std::int32_t suggestion = 0;
  std::array<char, 1023> text{};
};

/// Kills and reaps the process, unless it has been waited for.
class Child {
 public:
  explicit Child(pid_t id) : id_(id) {}
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (id_ < 0) return;
    kill(id_, SIGKILL);
    wait();
  }

  int wait() {
    int status = 0;
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    id_ = -1;
    return status;
  }

 private:
  pid_t id_;
};

[[noreturn]] void child_main(const std::function<void(const StatusSink&)>& body, int pipe) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core_file{0, 0};
  setrlimit(RLIMIT_CORE, &no_core_file);
  const auto post = [pipe](const Message& message) {
    if (!write_all(pipe, std::as_bytes(std::span(&message, 1)), "a pipe").ok()) _exit(1);
  };
  const Status outcome = guarded([&] {
    body([&](const Status& status) {
      Message message{static_cast<std::uint8_t>(status.code()), status.cause(), status.suggestion()};
      status.message().copy(message.text.data(), message.text.size() - 1);
      post(message);
    });
    post({kEndOfStream});
    return Status();
  });
  _exit(outcome.ok() ? 0 : 1);
}

std::string describe_end(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  return fmt::format("ended by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
}

}  // namespace

Result<std::string> run_in_child(const std::function<void(const StatusSink& send)>& body,
                                 const std::function<Status(const Status&)>& receive,
                                 std::chrono::seconds timeout) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return system_failure(errno, "cannot make a pipe");
  const Descriptor reading(ends[0]);
  Descriptor writing(ends[1]);
  const pid_t id = fork();
  if (id < 0) return system_failure(errno, "cannot start a process");
  if (id == 0) child_main(body, writing.get());
  Child child(id);
  writing = Descriptor();

  const auto timeout_ms =
      static_cast<int>(std::clamp<std::int64_t>(timeout.count(), 0, INT_MAX / 1000) * 1000);
  for (bool returned = false;;) {
    pollfd ready{reading.get(), POLLIN, 0};
    const int count = poll(&ready, 1, timeout_ms);
    if (count == 0) return fmt::format("gave no answer for {} s", timeout.count());
    Message message;
    const ssize_t size = count < 0 ? -1 : read(reading.get(), &message, sizeof(message));
    if (size < 0 && errno == EINTR) continue;
    if (size < 0) return system_failure(errno, "cannot read from a child process");
    if (size != sizeof(message)) {
      const int status = child.wait();
      return returned && status == 0 ? "" : describe_end(status);
    }
    returned = message.code == kEndOfStream;
    if (returned) continue;
    const Status status(static_cast<StatusCode>(message.code), message.text.data());
    KEEL_TRY(receive(status.with_cause(message.cause, message.suggestion)));
  }
}

}  // namespace keel
