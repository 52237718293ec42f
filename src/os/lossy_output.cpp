#include "os/lossy_output.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>

namespace keel {

int for_lossy_output(int descriptor) noexcept {
  // A pipe or a socket that has any room takes 4,096 bytes. A terminal may take only a few.
  if (isatty(descriptor) == 0) return descriptor;
  std::array<char, 32> path{};
  std::snprintf(path.data(), path.size(), "/proc/self/fd/%d", descriptor);
  const int own = open(path.data(), O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  return own >= 0 ? own : descriptor;
}

bool write_within(int descriptor, std::string_view bytes, std::chrono::milliseconds timeout) noexcept {
  while (!bytes.empty()) {
    pollfd wanted{descriptor, POLLOUT, 0};
    if (poll(&wanted, 1, static_cast<int>(timeout.count())) <= 0) return false;
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written > 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

}  // namespace keel
