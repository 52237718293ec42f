#include "os/process.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <tuple>

namespace keel {
namespace {

struct Record {
  std::atomic<bool> complete;
  std::array<char, PATH_MAX> path;
};

std::array<Record, 8> temporary_files;
std::atomic<bool> ending;

std::atomic<bool> catching;
std::atomic<bool> interrupted;

void on_signal(int signal) {
  if (signal == SIGINT && catching && !interrupted.exchange(true)) return;
  ending = true;
  for (const Record& record : temporary_files) {
    if (record.complete) unlink(record.path.data());
  }
  if (signal == SIGINT) {
    if (is_terminal(STDERR_FILENO)) std::ignore = write(STDERR_FILENO, "\n", 1);
    _exit(128 + SIGINT);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

sigset_t termination() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  return signals;
}

}  // namespace

void set_up_process() noexcept {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // `open` takes the lowest free number, and a read-only file still fails every write.
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  if (is_address_space_limited()) share_one_heap();  // A thread's own heap reserves 64 MiB.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGINT, on_signal);
  for (const int signal : {SIGTERM, SIGHUP}) {
    if (std::signal(signal, on_signal) == SIG_IGN) std::signal(signal, SIG_IGN);  // As under nohup.
  }
}

InterruptCatcher::InterruptCatcher() noexcept {
  interrupted = false;
  catching = true;
}
InterruptCatcher::~InterruptCatcher() { catching = false; }
bool InterruptCatcher::caught() noexcept { return interrupted; }

void hold_termination() noexcept {
  const sigset_t signals = termination();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

void wait_for_termination() noexcept {
  const sigset_t signals = termination();
  int received = 0;
  sigwait(&signals, &received);
}

bool is_address_space_limited() noexcept {
  return std::ranges::any_of(std::array{RLIMIT_AS, RLIMIT_DATA}, [](auto resource) {
    rlimit limit{};
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
  });
}

void keep_free_memory() noexcept {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
#endif
}

void share_one_heap() noexcept {
#ifdef __GLIBC__
  mallopt(M_ARENA_MAX, 1);
#endif
}

void release_free_memory() noexcept {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void remove_on_signal(const std::string& temporary_path) noexcept {
  if (temporary_path.size() >= PATH_MAX) return;
  static std::mutex mutex;
  static std::size_t count = 0;
  const std::lock_guard lock(mutex);
  Record& record = temporary_files[count++ % temporary_files.size()];
  record.complete = false;
  if (ending) return;  // A handler on another thread may be reading the old name.
  record.path[temporary_path.copy(record.path.data(), PATH_MAX - 1)] = '\0';
  record.complete = true;
}

bool is_terminal(int descriptor) noexcept { return isatty(descriptor) == 1; }

bool mpirun_redirects_output() {
  constexpr std::string_view kNames[] = {"mpirun", "mpiexec", "orterun", "prterun"};
  const std::filesystem::path parent = "/proc/" + std::to_string(getppid());
  std::error_code ignored;
  const std::string program = std::filesystem::read_symlink(parent / "exe", ignored).filename();
  const std::filesystem::file_status output = std::filesystem::status(parent / "fd/1", ignored);
  return std::ranges::any_of(kNames, [&](std::string_view name) { return program.starts_with(name); }) &&
         (is_regular_file(output) || is_fifo(output));
}

std::string_view trusted_environment(const char* name) noexcept {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

std::vector<std::string> environment_names(std::string_view prefix) {
  std::vector<std::string> names;
  for (char** next = environ; next != nullptr && *next != nullptr; ++next) {
    const std::string_view entry = *next;
    if (entry.starts_with(prefix)) names.emplace_back(entry.substr(0, entry.find('=')));
  }
  std::ranges::sort(names);
  return names;
}

bool set_environment(const char* name, const std::string& value) noexcept {
  return setenv(name, value.c_str(), 1) == 0;
}

}  // namespace keel
