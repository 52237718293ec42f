// Signals, full disks and closed pipes.

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "support/cli_fixture.h"

namespace keel::test {
namespace {

constexpr int kPatienceMs = 60'000;

bool becomes_readable(const Descriptor& file) {
  pollfd request{file.get(), POLLIN, 0};
  return poll(&request, 1, kPatienceMs) == 1;
}

class Hardship : public CliTest {
 protected:
  Hardship() { write_model(model, {.context_length = 200'000}); }

  /// Prints more than a pipe holds, so it cannot finish unless its output is read.
  Arguments endless_run() const { return on_model("run -p a -l 65+100"); }

  /// Would take hours, most of them inside single passes.
  Arguments endless_logits() const {
    return on_model("logits --device reference -p " + std::string(100'000, '7'), {"--out", folder / "x.npy"});
  }

  bool a_file_appears() const {
    for (int waited = 0; waited < kPatienceMs && files() == only_the_model; waited += 5) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    return files() != only_the_model;
  }

  const std::set<std::string> only_the_model = {"model.gguf"};
};

TEST_F(Hardship, CtrlCWhileGenerating) {
  Process process(endless_run());
  ASSERT_TRUE(process.read_output());
  process.send(SIGINT);
  EXPECT_TRUE(exits_with(process.wait(), 130));
}

TEST_F(Hardship, ASignalLeavesNoTemporaryFile) {
  for (const auto& [signal, status] : {std::pair{SIGINT, 130}, {SIGTERM, -SIGTERM}}) {
    Process process(endless_logits());
    ASSERT_TRUE(a_file_appears());
    process.send(signal);
    EXPECT_TRUE(exits_with(process.wait(), status));
    EXPECT_EQ(files(), only_the_model);
  }
}

TEST_F(Hardship, CtrlCWhileConvertIsStuck) {
  Process process(on_model("convert --out /dev/stdout"));
  ASSERT_TRUE(process.read_output());
  process.send(SIGINT);
  EXPECT_TRUE(exits_with(process.wait(), 130));
}

TEST_F(Hardship, CtrlCWhileTheHubIsSilent) {
  const Descriptor server(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  ASSERT_EQ(bind(server.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(getsockname(server.get(), reinterpret_cast<sockaddr*>(&address), &size), 0);
  ASSERT_EQ(listen(server.get(), 1), 0);

  const std::string endpoint = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  Process process(words("run -p a -hf some/model"),
                  {.environment = {{"HF_ENDPOINT", endpoint}, {"HF_HUB_OFFLINE", "0"}}});
  ASSERT_TRUE(becomes_readable(server));
  process.send(SIGINT);
  EXPECT_TRUE(exits_with(process.wait(), 130));
}

TEST_F(Hardship, TheModelIsCutShortWhileItRuns) {
  Process process(endless_run());
  ASSERT_TRUE(process.read_output());
  std::filesystem::resize_file(model, 100);
  EXPECT_TRUE(exits_with(process.wait(), 1, {"model.gguf", "truncated"}));
}

TEST_F(Hardship, TheReaderGoesAway) {
  Process process(endless_run());
  ASSERT_TRUE(process.read_output());
  process.close_output();
  EXPECT_TRUE(exits_with(process.wait(), 1, {"standard output", "Broken pipe"}));
}

TEST_F(Hardship, StandardOutputIsFull) {
  for (const Arguments& arguments :
       {endless_run(), on_model("tokenize -p a"), on_model("inspect"), on_model("bench -p 1 -n 0"),
        on_model("perplexity -p 12345678 -c 4"), words("devices"), words("run --help"), words("--version")}) {
    EXPECT_TRUE(exits_with(keel(arguments, {.output_path = "/dev/full"}), 1, {"standard output", "full"}))
        << arguments[0];
  }
  EXPECT_TRUE(exits_with(keel(on_model("run -p a -n 2 --mlock"), {.error_path = "/dev/full"}), 0));
}

TEST_F(Hardship, AFullDiskKeepsTheOldFile) {
  const std::string old = folder.write("out", "old");
  for (const std::string command : {"convert", "logits --tokens 1,2,3,4,5"}) {
    EXPECT_TRUE(exits_with(keel(on_model(command, {"--out", old}), {.limits = {{RLIMIT_FSIZE, 4096}}}), 1,
                           {old, "too large"}));
    EXPECT_EQ(contents_of(old), "old");
    EXPECT_EQ(files(), (std::set<std::string>{"model.gguf", "out"}));
    EXPECT_TRUE(exits_with(keel(on_model(command, {"--out", "/dev/full"})), 1, {"disk is full"}));
  }
}

TEST_F(Hardship, ProgressIsDrawnOnATerminalOnly) {
  const Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  if (!terminal.valid() || unlockpt(terminal.get()) != 0) GTEST_SKIP() << "no pseudo-terminal";
  const Arguments slow = on_model("bench -p 1 -n 0 -r 1 --delay 1");
  Process on_terminal(slow, {.error_path = ptsname(terminal.get())});
  EXPECT_EQ(keel(slow).err, "");
  ASSERT_TRUE(exits_with(on_terminal.wait(), 0));
  std::array<char, 256> drawn{};
  ASSERT_GT(read(terminal.get(), drawn.data(), drawn.size() - 1), 0);
  EXPECT_TRUE(contains(drawn.data(), "loading [")) << drawn.data();
}

}  // namespace
}  // namespace keel::test
