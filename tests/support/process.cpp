#include "support/process.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <map>
#include <thread>

#include "os/files.h"
#include "support/paths.h"
#include "support/status_checks.h"

namespace keel::test {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_for(const Launch& launch, const std::string& home) {
  std::map<std::string, std::string> variables(launch.environment.begin(), launch.environment.end());
  // An mpirun that ends removes the folder that another may be about to use.
  variables.insert({{"HOME", home}, {"HF_HUB_OFFLINE", "1"}, {"OMPI_MCA_orte_tmpdir_base", home}});
  for (const char* name :
       {"PATH", "LD_LIBRARY_PATH", "OPENBLAS_CORETYPE", "POCL_CACHE_DIR", "MESA_SHADER_CACHE_DIR",
        "ASAN_OPTIONS", "LSAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"}) {
    if (const char* value = std::getenv(name)) variables.emplace(name, value);
  }
  std::vector<std::string> environment;
  environment.reserve(variables.size());
  for (const auto& [name, value] : variables) environment.push_back(name + "=" + value);
  return environment;
}

}  // namespace

Process::Process(const Arguments& arguments, const Launch& launch) {
  Arguments words = {launch.program.empty() ? program_path() : launch.program};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<std::string> variables = environment_for(launch, home_.path());
  const std::vector<char*> argv = pointers_to(words);
  const std::vector<char*> envp = pointers_to(variables);
  const std::string captured_path = home_.write("stderr", "");
  const std::string& error_path = launch.error_path.empty() ? captured_path : launch.error_path;

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::runtime_error("cannot make a pipe");
  output_ = Descriptor(ends[0]);
  const Descriptor write_end(ends[1]);
  id_ = fork();
  if (id_ < 0) throw std::runtime_error("cannot fork");
  if (id_ > 0) return;

  constexpr int kFlags = O_WRONLY | O_CLOEXEC | O_NOCTTY;
  dup2(open(launch.input_path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY), STDIN_FILENO);
  dup2(launch.output_path.empty() ? ends[1] : open(launch.output_path.c_str(), kFlags), STDOUT_FILENO);
  dup2(open(error_path.c_str(), kFlags), STDERR_FILENO);
  for (const int signal : {SIGPIPE, SIGXFSZ, SIGTERM}) std::signal(signal, SIG_DFL);
  for (const auto& [resource, value] : launch.limits) {
    const rlimit limit{value, value};
    setrlimit(resource, &limit);
  }
  execve(argv[0], argv.data(), envp.data());
  _exit(127);
}

Process::~Process() {
  if (id_ < 0) return;
  send(SIGKILL);
  waitpid(id_, nullptr, 0);
}

bool Process::read_output() {
  std::array<char, 4096> chunk;
  const ssize_t count = output_.valid() ? read(output_.get(), chunk.data(), chunk.size()) : 0;
  if (count > 0) read_so_far_.append(chunk.data(), static_cast<std::size_t>(count));
  return count > 0;
}

std::string Process::errors_so_far() const { return must(read_file(home_ / "stderr", 1 << 24)); }

::testing::AssertionResult Process::logs(std::string_view phrase, int times) const {
  for (int tries = 0; tries < 6000; ++tries) {
    const std::string log = errors_so_far();
    int found = 0;
    for (std::size_t at = log.find(phrase); at != std::string::npos; at = log.find(phrase, at + 1)) ++found;
    if (found >= times) return ::testing::AssertionSuccess();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return ::testing::AssertionFailure() << "'" << phrase << "' is not in: " << errors_so_far();
}

void Process::send(int signal) const {
  if (id_ <= 0) return;
  kill(id_, signal);
  // Its threads go on working until one of them has taken the signal.
  if (siginfo_t info{}; signal == SIGSTOP) waitid(P_PID, id_, &info, WSTOPPED | WEXITED | WNOWAIT);
}

Outcome Process::wait() {
  while (read_output()) continue;
  int status = 0;
  waitpid(std::exchange(id_, -1), &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), read_so_far_, errors_so_far()};
}

std::string output_of(const Arguments& arguments) {
  Outcome outcome = keel(arguments);
  if (outcome.status != 0) throw std::runtime_error(exits_with(outcome, 0).message());
  return std::move(outcome.out);
}

::testing::AssertionResult exits_with(const Outcome& outcome, int status,
                                      std::initializer_list<std::string_view> phrases) {
  if (outcome.status != status) {
    return ::testing::AssertionFailure() << "the status is " << outcome.status << ": " << outcome.err;
  }
  for (const std::string_view phrase : phrases) {
    if (outcome.err.find(phrase) != std::string::npos) continue;
    return ::testing::AssertionFailure() << "'" << phrase << "' is not in: " << outcome.err;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace keel::test
